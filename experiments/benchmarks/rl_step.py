"""One single-turn RL step: 8 prompts of 64 tokens, 8 samples of up to 64 tokens from each, one AdamW update."""

import string
import tempfile
from collections.abc import Iterator
from random import Random
from typing import Any

import shapes
from harness import DEVICE, Row, now, race
from lightning import Callback

from playground import ComposerModule, Episode, Outcome, Task, load_config
from playground.agent.chat import Chat
from playground.agent.chat.tokenizer import SMALLEST_VOCABULARY, train_tokenizer
from playground.agent.rollout import Agent
from playground.data.supply import TaskSupply
from playground.parallel import World
from playground.tasks import Grader
from playground.train.rl import RL
from playground.train.trainer import fit

STEPS = 3  # in a round. The first is not timed


def prompt(seed: int) -> str:
    return "".join(Random(seed).choices(string.ascii_lowercase, k=61))  # and three tokens of the template


def reward(text: str) -> float:
    return sum(map(str.isdigit, text)) / 64


class Digits:
    def __init__(self, task: Task) -> None:
        self.tools: dict[str, Any] = {}

    def judge(self, episode: Episode) -> Outcome:
        return Outcome(False, {"digits": reward(episode.turns[0].text)})


def ours(tokenizer: Any) -> float:
    ends: list[float] = []

    class Clock(Callback):
        def on_train_batch_end(self, *_: Any) -> None:
            ends.append(now())

    settings = {
        "environment": Digits,
        "generator": lambda seed: Task(id=str(seed), prompt=prompt(seed)),
        "precision": "fp32",
        "rl": {"steps": STEPS, "groups": 8, "group_size": 8, "lr": 1e-5},
        "agent": {"max_turns": 1, "max_turn_tokens": 64},
        "optimizer": {"algorithm": "adamw"},
        "feedback.weight": 0,
        "reward.terms": ["outcome"],
    }
    config, model = load_config(None, settings), shapes.ours("toy")
    with Grader() as grader:
        agent = Agent(config, Chat(tokenizer), grader, World(DEVICE))
        module = ComposerModule(model, RL(agent, TaskSupply(config), model))
        module.has_listeners = False  # as in any run with no logger
        fit(module, [Clock()])
    return (ends[-1] - ends[0]) / (STEPS - 1)


def trl(tokenizer: Any, kernel: str) -> float:
    from datasets import Dataset
    from transformers import TrainerCallback
    from trl import GRPOConfig, GRPOTrainer

    ends: list[float] = []

    class Clock(TrainerCallback):
        def on_step_end(self, *_: Any, **__: Any) -> None:
            ends.append(now())

    def digits(completions: list[Any], **_: Any) -> list[float]:
        return [reward(messages[0]["content"]) for messages in completions]

    with tempfile.TemporaryDirectory() as folder:
        rollouts = {"per_device_train_batch_size": 64, "num_generations": 8, "max_completion_length": 64}
        same_loss = {"loss_type": "dr_grpo", "scale_rewards": "none", "beta": 0, "learning_rate": 1e-5}
        fastest = {"gradient_checkpointing": False, "save_strategy": "no", "report_to": [], "disable_tqdm": True}
        place = {"bf16": False, "use_cpu": DEVICE.type == "cpu", "max_steps": STEPS}
        prompts = [[{"role": "user", "content": prompt(seed)}] for seed in range(8 * STEPS)]
        GRPOTrainer(
            shapes.theirs("toy", kernel),
            digits,
            GRPOConfig(folder, **rollouts, **same_loss, **fastest, **place),
            Dataset.from_dict({"prompt": prompts}),
            processing_class=tokenizer,
            callbacks=[Clock()],
        ).train()
    return (ends[-1] - ends[0]) / (STEPS - 1)


def rl() -> Iterator[Row]:
    tokenizer = train_tokenizer([], SMALLEST_VOCABULARY)
    peers = {f"TRL, {kernel}": lambda kernel=kernel: trl(tokenizer, kernel) for kernel in shapes.EXPERT_KERNELS}
    row = race("One RL step, toy", lambda: ours(tokenizer), peers, rounds=3)
    row.profiled_rounds = STEPS
    yield row
