"""`make scaling`: the time and peak memory of whole runs, at one size and at ten times that size."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from random import Random
from typing import Any

from playground import Outcome, Task, tool_call
from playground.tasks import save_tasks
from playground.toy import make_task

SMALL = ["model={vocab_size: 400, hidden: 32, layers: 2, heads: 2, kv_rank: 16}", "eval.count=4"]
PRETRAIN = ["stages=[pretrain]", "pretrain.sequences=4", "pretrain.val_tokens=4096"]
WALK = [f"environment={__file__}:Walk", f"generator={__file__}:walks", "stages=[warm_start,rl]", "feedback.weight=0"]
WALK += ["warm_start.steps=60", "warm_start.episodes=2", "rl.groups=2", "agent.context=64"]


def walks(seed: int) -> Task:
    return Task(id=str(seed), prompt=f"Walk {seed % 1000}.")


class Walk:
    """An episode that never ends by itself, so that the caps set its length."""

    def __init__(self, task: Task) -> None:
        self.tools = {"walk": lambda: "Go on."}

    def judge(self, episode: Any) -> Outcome:
        return Outcome(False, {"turns": len(episode.turns)})

    def demonstrate(self, rng: Random) -> Any:
        return tool_call("walk")

    def note(self, rng: Random) -> str:
        return "Walk."


def corpus(size: int, folder: Path) -> list[str]:
    rng = Random(0)
    words = ["".join(rng.choices("abcdefghijklmnop", k=5)) for _ in range(2000)]
    with (folder / "corpus.txt").open("w") as file:
        file.writelines(" ".join(rng.choices(words, k=16)) + "\n" for _ in range(size * 30_000))
    return [*PRETRAIN, f"pretrain.corpus={folder / 'corpus.txt'}"]


def tasks(size: int, folder: Path) -> list[str]:
    made = [make_task("navigation", 2, seed).model_copy(update={"id": str(seed)}) for seed in range(size * 300)]
    save_tasks(made, folder / "tasks.jsonl")
    return ["stages=[rl]", "rl.steps=1", "agent.max_episode_tokens=8", f"rl.tasks={folder / 'tasks.jsonl'}"]


def episodes(size: int, _: Path) -> list[str]:
    config = [*WALK, "rl.steps=4", "rl.lr=0", "warm_start.episodes=1", "agent.max_episode_tokens=1000000"]
    return [*config, f"agent.max_turns={size * 20}", "rl.temperature=0.1", "eval.count=0"]


CASES: dict[str, tuple[str | None, Callable[[int, Path], list[str]]]] = {  # the stage whose steps are timed, or all
    "Corpus, 3 → 29 MB of text": (None, corpus),
    "Task file, 300 → 3,000 tasks": (None, tasks),
    "Pretraining, 200 → 2,000 steps": ("pretrain", lambda size, _: [*PRETRAIN, f"pretrain.steps={size * 200}"]),
    "RL, 15 → 150 steps": ("rl", lambda size, _: [*WALK, "agent.max_turns=8", f"rl.steps={size * 15}"]),
    "Episodes, 20 → 200 turns": ("rl", episodes),
}


def measure(stage: str | None, overrides: Callable[[int, Path], list[str]], size: int) -> tuple[float, float, int]:
    """Seconds, the peak memory in MiB, and the tokens that the timed stage trained on."""
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as log:
        out = Path(folder, "run")
        command = [sys.executable, "-m", "playground", "run", *SMALL, *overrides(size, Path(folder)), "--out", str(out)]
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=log, stderr=log).pid, 0)
        if status:
            log.seek(0)
            sys.exit(log.read())
        summary = json.loads((out / "summary.json").read_text())
        lines = map(json.loads, (out / "metrics.jsonl").read_text().splitlines())
        tokens = sum(line["input_tokens"] for line in lines if line["stage"] == stage)
        return summary[stage]["train_seconds"] if stage else summary["seconds"], usage.ru_maxrss / 1024, tokens


if __name__ == "__main__":
    print("| Ten times the work | Tokens | Time | Peak memory |\n| --- | --- | --- | --- |")
    for name, case in CASES.items():
        (before, small, few), (after, large, many) = (measure(*case, size) for size in (1, 10))
        time = f"{before:.1f} → {after:.1f} s, {after / before:.1f}×"
        tokens = f"{many / few:.1f}×" if few else ""
        print(f"| {name} | {tokens} | {time} | {small:.0f} → {large:.0f} MiB |", flush=True)
