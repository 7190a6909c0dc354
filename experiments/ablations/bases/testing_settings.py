"""Change one setting, as the prompt says. For the tests to pass, up to two others must then change too.

The prompt does not say which, and no file holds their new values. The test works each one out by modular
exponentiation, and its message names the first that is wrong. So each repair takes a run of the tests.
"""

from collections.abc import Iterator
from random import Random

from playground import Script, Step, Task, task_generator, tool_call
from playground.tasks import Grader

NAMES = ["port", "size", "limit", "depth", "width", "rate", "delay", "count"]
FAMILIES = ["no_repair", "one_repair", "two_repairs"]  # difficulties 1 to 3
LOW, VALUES, PRIME = 100, 900, 2**61 - 1
TEST = """\
{imports}


def test_settings():
    assert {asked}.VALUE == {value}, "{asked} should be {value}"
    for setting, key in [{keys}]:
        wanted = {low} + pow({asked}.VALUE, key, {prime}) % {values}
        assert setting.VALUE == wanted, f"{{setting.__name__}} should be {{wanted}}"
"""


def demonstration(seed: int, rng: Random, flawless: bool, tests: float, most_repairs: int) -> tuple[Task, Script]:
    """After each write it runs the tests with the chance `tests`, and else finishes, whether it is done or not."""
    task, steps = make_task(seed, repairs=rng.randint(0, most_repairs)), []
    for path, text in task.solution.items():  # in the order in which the prompt and the failures name them
        steps.append(Step(tool_call("write", path=path, text=text)))
        if rng.random() >= tests:
            break
        steps.append(Step(tool_call("test")))
    return task, Script([*steps, Step(tool_call("finish"))])


def transcripts(seed: int, grader: Grader) -> Iterator[str]:
    """The tokenizer's text. It has the tests' messages whatever is demonstrated, so all arms get one tokenizer."""
    for index in range(32):
        task, script = demonstration(index, Random(index), flawless=True, tests=1, most_repairs=1)
        yield from (task.prompt, "ok", *(str(step.call) for step in script.steps))
        yield from (grader.run_tests(task, files).output for files in (task.files, task.files | task.solution))


@task_generator(demonstration=demonstration, transcripts=transcripts, text=lambda seed: NAMES)
def settings(seed: int, difficulty: int, tests: float, most_repairs: int) -> Task:
    """`tests` and `most_repairs` are for the demonstrations."""
    return make_task(seed, repairs=difficulty - 1)


def make_task(seed: int, repairs: int) -> Task:
    rng = Random(seed)
    asked, *others = names = rng.sample(NAMES, len(FAMILIES))
    value, keys = LOW + rng.randrange(VALUES), {name: rng.randrange(PRIME) for name in others[:repairs]}
    wanted = {asked: value} | {name: LOW + pow(value, key, PRIME) % VALUES for name, key in keys.items()}
    test = TEST.format(
        imports="\n".join(f"import {name}" for name in sorted(wanted)),
        keys=", ".join(f"({name}, {key})" for name, key in keys.items()),
        **{"asked": asked, "value": value, "low": LOW, "prime": PRIME, "values": VALUES},
    )
    return Task(
        id=f"{repairs}-{seed}",
        prompt=f"{asked} should be {value}",
        files={f"{name}.py": "VALUE = 0\n" for name in sorted(names)} | {"test_settings.py": test},
        tests={"test_settings.py": test},
        solution={f"{name}.py": f"VALUE = {number}\n" for name, number in wanted.items()},
        family=FAMILIES[repairs],
        difficulty=repairs + 1,
    )
