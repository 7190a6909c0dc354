"""A random text to learn by heart. No rule predicts it, so each letter is 6 bits that the weights must hold."""

from pathlib import Path
from random import Random
from string import ascii_letters, digits

import torch

from playground import Config, Task, load_model, load_tokenizer, task_generator

ALPHABET = ascii_letters + digits + "+/"
CUE = 4  # letters that a window gives before any is asked for. So many almost always have one place in the text


def random_text(seed: int, letters: int) -> str:
    return "".join(Random(seed).choices(ALPHABET, k=letters))


def twice(seed: int, letters: int) -> list[str]:
    """One copy trains and the other validates."""
    return [random_text(seed, letters)] * 2


@task_generator(text=twice)
def by_heart(seed: int, letters: int) -> Task:
    """Only its `text` is used. A generator has to make tasks as well, but no stage plays them."""
    return Task(id=str(seed), prompt=str(seed), tests={"test_nothing.py": ""})


@torch.no_grad()
def recalled(folder: Path, config: Config) -> float:
    """The share of the letters that are the model's first guess, given those before them. Chance is 1/64."""
    text = random_text(config.seed, **config.generator.arguments)
    ids = torch.tensor(load_tokenizer(folder).encode(text, add_special_tokens=False))
    size = config.pretrain.sequence_length + 1
    windows = ids.unfold(0, size, size - CUE)  # they overlap by their cues, so no letter is asked for twice
    guesses = load_model(folder)(windows[:, :-1]).argmax(-1)
    return (guesses == windows[:, 1:])[:, CUE - 1 :].float().mean().item()
