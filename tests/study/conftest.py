import json
from textwrap import dedent

import pytest

# A world of its own, so that no run spends seconds on making the toy's tokenizer.
IDEAS = """
import os
import signal
import time
from pathlib import Path
from random import Random

from lightning import Callback

from playground import Outcome, Task
from words import WORDS


def tasks(seed):
    return Task(id=f"say-{seed}", prompt=f"{Random(seed).choice(WORDS)} {seed % 1000}")


class Echo:
    tools = {}

    def __init__(self, task):
        self.word = task.prompt.split()[0]

    def demonstrate(self, rng):
        return self.word

    def judge(self, episode):
        said = episode.final_message
        return Outcome(said == self.word, {"goal": sum(map(ord, said)) % 7 / 7})


class Trace(Callback):
    '''Notes every step that is really trained, and does to a run what a file beside this one asks for.'''

    def __init__(self, folder, config):
        self.arm, self.seed, self.here = folder.parent.name, config.seed, Path(__file__).parent

    def on_train_batch_end(self, trainer, module, outputs, *_):
        with (self.here / "steps.txt").open("a") as file:
            print(self.seed, outputs["metrics"]["stage"], outputs["metrics"]["step"], file=file)
        if (self.here / f"raise-{self.arm}-{self.seed}").exists():
            raise KeyError("a planted fault")
        if (self.here / f"kill-{self.arm}-{self.seed}").exists():
            os.kill(os.getpid(), signal.SIGKILL)
        if outputs["metrics"]["step"] == 2 and (self.here / "hang").exists():
            (self.here / "hanging").touch()
            time.sleep(2)
"""
BASE = """
model: {vocab_size: 270, hidden: 16, layers: 1, heads: 2, kv_rank: 8, dense_width: 16}
pretrain: {corpus: text.txt, steps: 3, sequences: 2, sequence_length: 16}
warm_start: {steps: 3, episodes: 2}
rl: {steps: 2, groups: 2, group_size: 2}
agent: {context: 40, max_turns: 1, max_turn_tokens: 4}
eval: {count: 3, before_rl: false, baselines: false}
feedback: {weight: 0, writers: []}
environment: ideas.py:Echo
generator: ideas.py:tasks
callbacks: [ideas.py:Trace]
"""


class Lab:
    """A user's folder, outside the checkout, with a base config and plug-ins."""

    def __init__(self, path):
        self.path, self.out = path, path / "out"
        path.mkdir()
        self.write("ideas.py", IDEAS)
        self.write("words.py", "WORDS = ['red', 'green', 'blue']\n")
        self.write("text.txt", "It is a far, far better thing that I do. " * 30)
        self.write("base.yaml", BASE)

    def write(self, name, text):
        (self.path / name).write_text(dedent(text))
        return self.path / name

    def study(self, name="study", **keys):
        keys = {"base": "base.yaml", "seeds": [100], "measure": "last.grad_norm"} | keys
        return self.write(f"{name}.yaml", "".join(f"{key}: {json.dumps(value)}\n" for key, value in keys.items()))

    def steps(self):
        """The (seed, stage, step) that have been trained since the last call."""
        lines = file.read_text().splitlines() if (file := self.path / "steps.txt").exists() else []
        file.unlink(missing_ok=True)
        return sorted((int(seed), stage, int(step)) for seed, stage, step in map(str.split, lines))


@pytest.fixture
def lab(tmp_path):
    return Lab(tmp_path / "my lab")
