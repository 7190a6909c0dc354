import pytest
from filelock import FileLock

from playground import load_study

GOOD = "base: base.yaml\nseeds: [100]\nmeasure: success\narms:\n  a:\n  b: {rl.lr: 0.1}\n"


@pytest.mark.parametrize(
    ("text", "arguments", "message"),
    [
        (GOOD + "  c: {rl.stpes: 1}\n", [], "line 7: rl.stpes is not a config key. Did you mean rl.steps?"),
        (GOOD + "  c:\n    rl:\n      lr: -1\n", [], "line 9: rl.lr"),
        (GOOD + "  c: {seed: 1}\n", [], "line 7: every arm runs on the same `seeds`"),
        (GOOD + "  c: {pretrain.corpus: lost.txt}\n", [], "arm c: lost.txt"),
        (GOOD + "  c: {generator: ideas.py:task}\n", [], "Did you mean tasks?"),
        (GOOD + "  c: {stages: [pretrain]}\n", [], "line 3: eval.after_rl.success comes from rl, which c does not"),
        (GOOD + "  a: {}\n", [], "line 7: arms.a is set twice"),
        (GOOD + "  ../c: {}\n", [], "line 7: arms.../c: make the name of"),
        (GOOD + "besides: [tasks]\n", [], "line 7: besides is not a key of a study. Did you mean beside?"),
        (GOOD + "beside: [sucess]\n", [], "line 7: sucess is not a measure. Did you mean success?"),
        (GOOD + "measures: {m: ideas.py:Trace(colour=1)}\n", [], "line 7: "),
        (GOOD + "effects: [{of: b - c}]\n", [], "effects: c is not an arm"),
        (GOOD + "effects: [{of: b / a}]\n", [], "line 7: effects.0.of: write arms with + and -"),
        (GOOD + "effects: [{of: b - a, expect: less}]\n", [], "line 7: effects.0.expect"),
        (GOOD + "plot: [", [], "not valid YAML"),
        ("", [], "seeds is missing"),
        (GOOD, ["seeds=[1,1]"], "Name each once"),
        (GOOD, ["seeds=[]"], "override seeds"),
        (GOOD, ["seeds"], "is not an override"),
        (GOOD, ["seed=7"], "Write seeds=[7]"),
        (GOOD, ["rl.stpes=1"], "rl.stpes=1: rl.stpes is not a config key"),
        (GOOD, ["parallel.ep=2"], "parallel.ep"),
        (GOOD, ["--part", "7"], "no such seed"),
    ],
)
def test_bad_input_is_refused_before_any_work(lab, playground, text, arguments, message):
    status, stdout, stderr = playground("ablate", lab.write("study.yaml", text), *arguments, "--out", lab.out)
    assert (status, stdout) == (2, "") and message in stderr
    assert not lab.out.exists()


def test_a_folder_that_is_in_use_or_not_ours_is_left_alone(lab, playground):
    command = ["ablate", lab.write("study.yaml", GOOD), "--out", lab.out]
    with FileLock(lab.out / "runs/.seed-100.lock"):
        status, _, stderr = playground(*command)
    assert status == 2 and "in use by another `ablate`" in stderr
    (lab.out / "runs/a/seed-100").mkdir(parents=True)
    notes = lab.write("out/runs/a/seed-100/notes.txt", "mine")
    status, _, stderr = playground(*command)
    assert status == 2 and "was not written by `ablate`" in stderr and notes.exists()


def test_the_budget_goes_on_the_base_then_the_arm_then_the_overrides(lab):
    text = """
        base: base.yaml
        budget: {rl: {steps: 5, groups: 5, lr: 5e-3}}
        seeds: [1, 2]
        measure: success
        arms:
          a: &a {rl.groups: 6, rl.lr: 6e-3}
          off: {<<: *a, reward.terms+: bad_tool, callbacks+: [ideas.py:Trace]}
    """
    study = load_study(lab.write("study.yaml", text), ["rl.lr=7e-3", "seeds=[7]", "arms.a.rl.group_size=3"])
    a, off = study.configs.values()
    assert (off.rl.group_size, off.rl.steps, off.rl.groups, off.rl.lr, a.rl.group_size) == (2, 5, 6, 7e-3, 3)
    assert off.reward.terms == ("outcome", "length", "bad_tool")
    assert off.callbacks == (f"{lab.path}/ideas.py:Trace",) * 2
    assert study.design.seeds == [7]
