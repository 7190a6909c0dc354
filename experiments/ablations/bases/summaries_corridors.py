"""Corridors for `examples/corridor.py`. Some are short and the code can be anywhere, so every baseline has a chance."""

from random import Random

from playground import Task

THINGS = ["Dust.", "Moss.", "Rubble.", "Cobwebs.", "Puddles."]
CODES = ["amber", "coral", "ivory", "jade", "lilac", "olive", "ruby", "slate"]


def corridors(seed: int) -> Task:
    rng = Random(seed)
    rooms, code = rng.choices(THINGS, k=rng.randint(3, 15)), rng.choice(CODES)
    rooms[rng.randrange(len(rooms))] = f"The code is {code}."
    info = {"rooms": [*rooms, "The exit."], "code": code}
    return Task(id=str(seed), prompt="Find the code.", family="corridor", difficulty=len(rooms) + 1, info=info)
