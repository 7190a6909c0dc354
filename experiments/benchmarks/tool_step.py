"""One multi-turn RL step, in which each episode waits several times for a tool, and no two waits are alike."""

import asyncio
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from itertools import product
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import shapes
from harness import DEVICE, Row, Timing, in_turns, now
from lightning import Callback
from rl_step import prompt
from slow_tests import (
    CALLS,
    CONTEXT,
    EPISODES,
    GROUP_SIZE,
    GROUPS,
    NO_WAITS,
    Suite,
    Waits,
    config_for,
    draw_waits,
    teach,
)
from transformers import AutoModelForCausalLM

from playground import ComposerModule, load_model
from playground.agent.chat import Chat
from playground.agent.chat.tokenizer import SMALLEST_VOCABULARY, train_tokenizer
from playground.agent.rollout import Agent
from playground.data.supply import TaskSupply
from playground.parallel import World
from playground.tasks import Grader
from playground.train.rl import RL
from playground.train.trainer import fit

ROUNDS = 3
TEMPERATURE = 0.3  # at 1, a model this briefly taught misspells a call now and then, and the work would differ
ENGINES = {"in waves": "builtin(waves=True)", "by the clock": "builtin(waves=False)"}
MICRO_BATCHES = (8, EPISODES)  # of TRL's backward passes
RESPONSE_TEMPLATE = {  # how transformers reads a call in our chat format
    "defaults": {"role": "assistant"},
    "start_anchor": "<|assistant|>",
    "fields": {
        "tool_calls": {
            "open_pattern": r"<\|call\|>(?P<name>\w+) ",
            "close": "<|end|>",
            "repeats": True,
            "content": "json",
            "transform": {"type": "function", "function": {"name": "{name}", "arguments": "{content}"}},
        },
        "content": {"close": "<|end|>", "content": "text"},
    },
}


class Step(NamedTuple):
    seconds: float
    calls: list[int]
    """Of each episode."""
    tokens: int
    """That the model sampled."""
    grad_norm: float


Side = Callable[[Waits], Step]


def ours(folder: Path, tokenizer: Any, engine: str, waits: Waits) -> Step:
    suites, times, metrics = [Suite(each) for each in waits], [], {}

    class Clock(Callback):
        def on_train_batch_start(self, *_: Any) -> None:
            times.append(now())

        def on_train_batch_end(self, trainer: Any, module: Any, outputs: Any, *_: Any) -> None:
            times.append(now())
            metrics.update(outputs["metrics"], sampled=sum(each.sampled_tokens for each in outputs["episodes"]))

    rl = {"steps": 1, "groups": GROUPS, "group_size": GROUP_SIZE, "lr": 1e-5, "temperature": TEMPERATURE}
    settings = {"rl": rl | {"engine": engine}, "optimizer.algorithm": "adamw", "sandbox.workers": EPISODES}
    config, model = config_for(suites.copy().pop, settings), load_model(folder).to(DEVICE)
    with Grader() as grader:
        agent = Agent(config, Chat(tokenizer), grader, World(DEVICE))
        module = ComposerModule(model, RL(agent, TaskSupply(config), model))
        module.has_listeners = False  # as in any run with no logger
        fit(module, [Clock()])
        agent.close()
    return Step(times[1] - times[0], [len(each.paths) for each in suites], metrics["sampled"], metrics["grad_norm"])


def trl(folder: Path, tokenizer: Any, kernel: str, micro_batch: int, waits: Waits) -> Step:
    from datasets import Dataset
    from transformers import TrainerCallback
    from trl import GRPOConfig, GRPOTrainer

    suites, times = [Suite(each) for each in waits], []
    unused = suites.copy()

    class Clock(TrainerCallback):
        def on_step_begin(self, *_: Any, **__: Any) -> None:
            times.append(now())

        on_step_end = on_step_begin

    class Environment:
        def reset(self, **_: Any) -> None:
            self.suite = unused.pop()

        async def test(self, path: str) -> str:  # TRL runs a turn's async tools together, and plain ones one by one
            """Run the tests.

            Args:
                path: Their file.
            """
            seconds, result = self.suite.run(path)
            await asyncio.sleep(seconds)
            return result

        def get_reward(self) -> float:
            return self.suite.reward

    prompts = [[{"role": "user", "content": prompt(seed)}] for seed in range(GROUPS)]
    with tempfile.TemporaryDirectory() as out:
        batch = {"per_device_train_batch_size": micro_batch, "gradient_accumulation_steps": EPISODES // micro_batch}
        rollouts = {"num_generations": GROUP_SIZE, "max_completion_length": CONTEXT, "temperature": TEMPERATURE}
        same_loss = {"loss_type": "dr_grpo", "scale_rewards": "none", "beta": 0, "learning_rate": 1e-5}
        fastest = {"gradient_checkpointing": False, "save_strategy": "no", "report_to": [], "disable_tqdm": True}
        place = {"bf16": False, "use_cpu": DEVICE.type == "cpu", "max_steps": 1, "logging_steps": 1}
        trainer = GRPOTrainer(
            AutoModelForCausalLM.from_pretrained(folder, experts_implementation=kernel).to(DEVICE),
            args=GRPOConfig(out, **batch, **rollouts, **same_loss, **fastest, **place),
            train_dataset=Dataset.from_dict({"prompt": prompts}),
            processing_class=tokenizer,
            callbacks=[Clock()],
            environment_factory=Environment,
        )
        trainer.train()
    logged = trainer.state.log_history[0]
    tokens = round(EPISODES * logged["completions/mean_length"])
    return Step(times[1] - times[0], [len(each.paths) for each in suites], tokens, logged["grad_norm"])


def checked(side: Side, waits: Waits, tokens: int) -> float:
    """The seconds of a step that did the same work as every other."""
    step = side(waits)
    assert step.calls == [CALLS] * EPISODES, f"every episode should make {CALLS} calls: {step}"
    assert abs(step.tokens - tokens) <= 0.01 * tokens, f"every step should sample about {tokens} tokens: {step}"
    assert step.grad_norm > 0, f"the step should have something to learn: {step}"
    return step.seconds


def next_round(side: Side, draws: Iterator[Waits], tokens: int) -> float:
    return checked(side, next(draws), tokens)


def tools() -> Iterator[Row]:
    import_module("trl")  # if it is missing, skip before the slow part
    tokenizer = train_tokenizer([], SMALLEST_VOCABULARY)
    tokenizer.response_template = RESPONSE_TEMPLATE
    draws = [draw_waits(seed) for seed in range(ROUNDS)]
    with tempfile.TemporaryDirectory() as path:
        teach(Chat(tokenizer), folder := Path(path))
        own = {mode: partial(ours, folder, tokenizer, engine) for mode, engine in ENGINES.items()}
        peers = {
            f"TRL, async tools, {kernel}, micro-batches of {size}": partial(trl, folder, tokenizer, kernel, size)
            for kernel, size in product(shapes.EXPERT_KERNELS, MICRO_BATCHES)
        }
        tokens = own["in waves"](NO_WAITS).tokens
        next(iter(peers.values()))(NO_WAITS)  # so both libraries are warm
        # No setting changes how long TRL waits, so a round without waits is enough to find its fastest.
        unhindered = {name: checked(side, NO_WAITS, tokens) for name, side in (own | peers).items()}
        best = min(peers, key=unhindered.__getitem__)
        sides = own | {best: peers[best]}
        seconds = in_turns({name: partial(next_round, sides[name], iter(draws), tokens) for name in sides}, ROUNDS)

    longest = median(max(map(sum, waits)) for waits in draws)
    turn_by_turn = median(sum(map(max, zip(*waits, strict=True))) for waits in draws)
    for mode in own:
        row = Row(f"Multi-turn RL step, {mode}", Timing(seconds[mode], None), Timing(seconds[best], None), best)
        row.notes = {
            "s is the longest episode's own waiting": longest,
            "times that is our step": row.ours.median / longest,
            "times that is the peer's": row.peer.median / longest,
            "s is the waiting if each turn waits for its slowest call": turn_by_turn,
            "is the ratio with no waits": unhindered[best] / unhindered[mode],
        }
        yield row
