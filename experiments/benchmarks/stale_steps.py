"""RL with an outside engine, one step ahead against in step, where waiting takes as long as training."""

import string
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from random import Random
from statistics import fmean
from typing import Any, NamedTuple

import shapes
import torch
from harness import DEVICE, Row, Timing, in_turns
from lightning import Callback
from servers import find_server, serving

from playground import ComposerModule, Config, Episode, Outcome, Task, load_config
from playground.agent.chat.conversation import byte_chat
from playground.agent.rollout import Agent
from playground.data.supply import TaskSupply
from playground.model.transformer import Transformer
from playground.parallel import World
from playground.tasks import Grader
from playground.train.rl import RL
from playground.train.trainer import fit

GROUPS, GROUP_SIZE = 2, 4
PROMPT_TOKENS, NEW_TOKENS = 768, 2  # few, because the stand-in writes for one episode at a time
ROUNDS, STEPS = 2, 7
FILLING = 2  # steps before the queue is in its steady state. The last step begins no batch, so it is not timed either


class Split(NamedTuple):
    """The seconds of a mean step, as the trainer's thread spent them."""

    total: float
    waiting: float
    training: float
    weights: float


class SlowJudge:
    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self.tools: dict[str, Any] = {}

    def judge(self, episode: Episode) -> Outcome:
        time.sleep(self.seconds)
        return Outcome(False, {"ids": fmean(episode.tokens(episode.turns[0])) / 512})


def task(seed: int) -> Task:
    letters = Random(seed).choices(string.ascii_lowercase, k=PROMPT_TOKENS - 3)  # the template adds three
    return Task(id=str(seed), prompt="".join(letters))


@cache
def architecture() -> dict[str, Any]:
    return shapes.ours("toy").architecture.model_dump() | {"rope_dim": 16}  # vLLM has no heads of width 24


def config_for(wait: float = 0, **rl: Any) -> Config:
    settings = {
        "stages": ["rl"],
        "environment": lambda task: SlowJudge(wait),
        "generator": task,
        "precision": "fp32",
        "model": architecture(),
        "rl": {"groups": GROUPS, "group_size": GROUP_SIZE, "lr": 1e-5} | rl,
        "agent": {"context": 1024, "overflow": "stop", "max_turns": 1, "max_turn_tokens": NEW_TOKENS},
        "optimizer.algorithm": "adamw",
        "sandbox.workers": GROUPS * GROUP_SIZE,
        "feedback.weight": 0,
        "reward.terms": ["outcome"],
    }
    return load_config(None, settings)


def train(url: str, staleness: int, wait: float, steps: int) -> Split:
    records: list[dict[str, Any]] = []

    class Clock(Callback):
        def on_train_batch_end(self, trainer: Any, module: Any, outputs: Any, *_: Any) -> None:
            seconds = sum(value for name, value in outputs["metrics"].items() if name.startswith("seconds/"))
            records.append(outputs["metrics"] | {"seconds": seconds})
            assert len(outputs["episodes"]) == GROUPS * GROUP_SIZE

    config = config_for(wait, engine=f"vllm(url='{url}', timeout=60, patience=5)", staleness=staleness, steps=steps)
    model = Transformer(config.model.architecture)
    model.init_weights(config.seed)
    with Grader() as grader:
        agent = Agent(config, byte_chat(), grader, World(DEVICE))
        module = ComposerModule(model.to(DEVICE), RL(agent, TaskSupply(config), model))
        module.has_listeners = False  # as in any run with no logger
        try:
            fit(module, [Clock()])
        finally:
            agent.close()

    steady = records[FILLING:-1]
    assert all(each["groups_with_signal"] and each["staleness"] == staleness for each in steady), steady

    def mean(*names: str) -> float:
        return fmean(sum(each[name] for name in names) for each in steady)

    waiting = mean("seconds/sampling", "seconds/tools", "seconds/grading")
    return Split(mean("seconds"), waiting, mean("seconds/training"), mean("seconds/weights"))


@contextmanager
def leaving_a_core() -> Iterator[None]:
    """For the server, which on a cluster has devices of its own."""
    threads = torch.get_num_threads()
    torch.set_num_threads(max(threads - 1, 1))
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def staleness() -> Iterator[Row]:
    name, program = find_server()
    splits: dict[int, list[Split]] = {1: [], 0: []}
    with leaving_a_core(), serving(program, config_for()) as url:
        unhindered = train(url, staleness=0, wait=0, steps=FILLING + 3)
        wait = max(unhindered.training - unhindered.waiting, 0)  # sampling is part of the waiting

        def one_round(lag: int) -> float:
            splits[lag].append(train(url, lag, wait, STEPS))
            return splits[lag][-1].total

        seconds = in_turns({"ahead": partial(one_round, 1), "in step": partial(one_round, 0)}, ROUNDS)

    notes = {"s is the judge's sleep": wait}
    for lag in (0, 1):
        mean = Split(*map(fmean, zip(*splits[lag], strict=True)))
        notes |= {f"s {part} at staleness {lag}": getattr(mean, part) for part in ("waiting", "training", "weights")}
    ahead, in_step = Timing(seconds["ahead"], None), Timing(seconds["in step"], None)
    yield Row(f"RL step at staleness 1, {name}", ahead, in_step, "ours at staleness 0", notes)
