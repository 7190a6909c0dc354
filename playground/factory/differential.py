"""The test of a HumanEval+ problem, which has inputs and no outputs: an answer must agree with the reference.

It follows EvalPlus's rules (`evalplus/eval`). Floats need only be close, and `find_zero` may find any root.
"""

PROBLEM = "problem.json"

TEST = f'''\
def is_close(got, wanted, atol):
    if isinstance(wanted, (list, tuple)):
        is_alike = type(got) is type(wanted) and len(got) == len(wanted)
        return is_alike and all(is_close(one, other, atol) for one, other in zip(got, wanted))
    return got == wanted or abs(got - wanted) <= atol + 1e-7 * abs(wanted) < float("inf")


def agrees(got, wanted, atol):
    parts = wanted if isinstance(wanted, (list, tuple)) else [wanted]
    if not atol and all(isinstance(part, float) for part in parts):
        atol = 1e-6
    return got == wanted or bool(atol and type(got) is type(wanted) and is_close(got, wanted, atol))


def test_inputs():
    import copy
    import json

    with open("{PROBLEM}", encoding="utf-8") as file:
        problem = json.load(file)
    name, atol, reference = problem["entry_point"], problem["atol"], {{}}
    exec(problem["reference"], reference)

    import solution

    for number, arguments in enumerate(problem["inputs"], start=1):
        got = getattr(solution, name)(*copy.deepcopy(arguments))
        if name == "find_zero":
            is_right = abs(reference["poly"](*arguments, got)) <= atol
        else:
            is_right = agrees(got, reference[name](*arguments), atol)
        assert is_right, f"wrong on input {{number}}"
'''
