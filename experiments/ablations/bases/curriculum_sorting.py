"""One turn: put some letters in order, capitals first. A model goes only a little beyond the lengths that it knows."""

from random import Random
from string import ascii_letters
from typing import Any

from lightning import Callback, Trainer

from playground import Episode, Outcome, Task


def letters(seed: int, difficulty: int) -> Task:
    prompt = "".join(Random(seed).sample(ascii_letters, difficulty + 2))
    return Task(id=f"{difficulty}-{seed}", prompt=prompt, family=f"level_{difficulty}")


class Sorting:
    def __init__(self, task: Task) -> None:
        self.answer, self.tools = "".join(sorted(task.prompt)), {}

    def judge(self, episode: Episode) -> Outcome:
        right = episode.final_message == self.answer
        return Outcome(solved=right, terms={"goal": right})

    def demonstrate(self, rng: Random) -> str:
        return self.answer


class TokenBudget(Callback):
    """Ends RL with the step that uses up `tokens`, prompts included. The rate falls linearly to 0 as they go."""

    def __init__(self, tokens: int) -> None:
        self.tokens, self.spent = tokens, 0

    def on_train_batch_end(self, trainer: Trainer, module: Any, outputs: Any, *_: Any) -> None:
        if module.stage.name != "rl":
            return
        self.spent += outputs["metrics"]["input_tokens"]
        outputs["metrics"]["tokens_spent"] = self.spent
        for group in module.optimizer.param_groups:
            group["lr_scale"] = max(1 - self.spent / self.tokens, 0.0)
        trainer.should_stop = self.spent >= self.tokens

    def state_dict(self) -> dict[str, int]:
        return {"spent": self.spent}

    def load_state_dict(self, state: dict[str, int]) -> None:
        self.spent = state["spent"]
