import re
from operator import attrgetter

import pytest

from playground import Config, InputError, load_config, load_study
from playground.config import dump_config
from playground.config.reference import reference


def write(folder, text, name="config.yaml", encoding="utf-8"):
    (folder / name).write_bytes(text.encode(encoding))
    return folder / name


def test_the_defaults_are_the_toy_recipe(experiments):
    # A stored run resumes only under its own config, so a released default must not move.
    assert load_config(experiments / "toy.yaml", ["warm_start.steps=1000"]) == Config()


def test_every_shipped_config_loads(experiments):
    assert load_config(experiments / "smoke.yaml").model.experts == 8
    for path in [*experiments.glob("*.yaml"), *experiments.glob("cluster/*.yaml")]:
        (load_study if "\narms:" in path.read_text() else load_config)(path)


def test_the_reference_page_is_current(experiments):
    assert (experiments.parent / "docs" / "config.md").read_text() == reference()


@pytest.mark.parametrize(("short", "long"), [("1e-3", "0.001"), ("2e-5", "0.00002"), ("1E-2", "0.01")])
def test_exponents_need_no_decimal_point(tmp_path, short, long):
    expected = load_config(None, [f"rl.lr={long}"])
    assert load_config(None, [f"rl.lr={short}"]) == expected
    assert load_config(write(tmp_path, f"rl:\n  lr: {short}\n")) == expected
    assert expected.rl.lr == float(long)


def test_later_layers_win(tmp_path):
    write(tmp_path, "seed: 1\nrl: {steps: 1, groups: 1, group_size: 7}", "a.yaml")
    write(tmp_path, "rl: {steps: 2, groups: 2}", "b.yaml")
    config = load_config(write(tmp_path, "extends: [a.yaml, b.yaml]\nrl.groups: 3"), ["seed=4", "stages=[rl]"])
    assert (config.seed, config.rl.steps, config.rl.groups, config.rl.group_size) == (4, 2, 3, 7)
    assert config.stages == ("rl",)


def test_a_dumped_config_reads_back(tmp_path, experiments):
    config = load_config(experiments / "smoke.yaml", [f"pretrain.corpus={tmp_path}", "optimizer.qk_clip=null"])
    assert load_config(write(tmp_path, dump_config(config))) == config


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows(tmp_path, encoding):
    assert load_config(write(tmp_path, "\r\nrl:\r\n  steps: 3", "é x.yaml", encoding)).rl.steps == 3


def test_paths_start_at_the_config(tmp_path):
    corpus = write(tmp_path, "text", "2024 #1.txt")
    assert load_config(write(tmp_path, "pretrain: {corpus: '2024 #1.txt'}")).pretrain.corpus == corpus
    assert load_config(None, [f"pretrain.corpus={corpus}"]).pretrain.corpus == corpus


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("rl:\n  stepz: 3", r"line 2: rl.stepz is not a config key. Did you mean rl.steps\?"),
        ("fedback:\n  weight: 3", r"line 2: fedback.weight .* Did you mean feedback.weight\?"),
        ("rl:\n  steps: many", "line 2: rl.steps: .*integer"),
        ("rl:\n  lr: .nan", "line 2: rl.lr"),
        ("agent: {overflow: forget}", "'summarize', 'truncate' or 'stop'"),
        ("seed: 1\nseed: 2", "line 2: seed is set twice"),
        ("rl: {steps: 1}\nrl.steps: 2", "line 2: rl.steps is set twice"),
        ("rl.steps: 1\nrl: {steps: 2}", "line 2: rl.steps is set twice"),
        ("pretrain.corpus:\n- path: a\n  path: b", "line 3: pretrain.corpus.0.path is set twice"),
        (
            "pretrain.corpus: [{path: a, wieght: 1}]",
            r"0.wieght is not a config key. Did you mean pretrain.corpus.weight",
        ),
        ("model.yarn: {factor: 2, beta_fst: 9}", "Did you mean model.yarn.beta_fast"),
        ("extend: a.yaml", "Did you mean extends"),
        ("SEED: 1", "Did you mean seed"),
        ("agent.system: 2024", "line 1: agent.system: .*Put it in quotes"),
        ("seed: !!python/name:os.system", "line 1: cannot read"),
        ("seed: 1\n[a]: 1", "line 2: a key is a word"),
        ("seed: 1\nrl: \x07", "line 2: not valid YAML"),
        ("seed:\xa01\nrl.steps: 2", "no-break spaces"),
        ("rl:\nseed: 1", "line 1: rl: .*indented under it"),
        ("rl: [1", "not valid YAML"),
        ("%YAML 1.9\n---\nseed: 1", "not valid YAML"),
        ("seed: !!int ''", "line 1: cannot read"),
        ("rl: {<<: 3}", "line 1: << merges"),
        ("- 1", "key: value"),
        ("rl: 3", "line 1: rl"),
        ("extends: config.yaml", "extends itself"),
        ("extends: gone.yaml", "gone.yaml: no such config file"),
        ("stages: [rl, pretrain]", "in that order"),
        ("model: {active_experts: 9}", "must not exceed experts"),
    ],
)
def test_a_fault_is_named(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        load_config(write(tmp_path, text))


def test_a_loop_through_other_configs_is_spelt_out(tmp_path):
    write(tmp_path, "seed: 1\nextends: link.yaml", "b.yaml")
    (tmp_path / "link.yaml").symlink_to("a.yaml")
    with pytest.raises(InputError, match=r"b.yaml, line 2: .* itself \(a.yaml -> b.yaml -> link.yaml\)"):
        load_config(write(tmp_path, "extends: b.yaml", "a.yaml"))


@pytest.mark.parametrize(
    ("key", "text", "value"),
    [
        ("seed", "010", 10),
        ("seed", "-0x10", -16),
        ("rl.steps", "1e3", 1000),
        ("rl.train_notes", "no", False),
        ("rl.train_notes", "ON", True),
        *[("agent.system", word, word) for word in ["no", "Off", "1:30", "2025-01-31", ".inf", "1.2.3e4", "="]],
    ],
)
def test_a_value_is_read_as_it_was_meant(tmp_path, key, text, value):
    assert attrgetter(key)(load_config(None, [f"{key}={text}"])) == value
    assert attrgetter(key)(load_config(write(tmp_path, f"{key}: {text}"))) == value


@pytest.mark.parametrize("text", ["true", "True", "yes", "off", "1:30", "1:30.5", ".nan", "nan", "-.inf", "1e999"])
@pytest.mark.parametrize(
    "override", ["seed=#", "rl.lr=#", "model.init_std=#", "toy.levels.api=#", "curriculum.eval_levels=[1, #]"]
)
def test_what_is_no_number_is_not_taken_for_one(override, text):
    with pytest.raises(InputError, match=re.escape(override := override.replace("#", text))):
        load_config(None, [override])


def test_a_file_cannot_ask_for_the_older_yaml(tmp_path):
    config = load_config(write(tmp_path, "%YAML 1.1\n---\nseed: 010\nmonitor.action: off"))
    assert (config.seed, config.monitor.action) == (10, "off")


def test_an_override_has_no_comment():
    assert load_config(None, ["agent.system=Fix bug #3."]).agent.system == "Fix bug #3."


def test_anchors_and_merges(tmp_path):
    config = load_config(write(tmp_path, "pretrain: &a {steps: 5, lr: 0.5}\nrl: {steps: 6, <<: [*a, {lr: 9}]}"))
    assert (config.pretrain.steps, config.rl.steps, config.rl.lr) == (5, 6, 0.5)


@pytest.mark.parametrize("override", ["rl.steps", "=3", "rl.step=3", "stages=[rl", "rl.steps=-1", "seed.x=1"])
def test_a_bad_override_is_quoted(override):
    with pytest.raises(InputError, match=re.escape(override)):
        load_config(None, [override])


def test_released_constants_stay_where_they_were():
    from playground.report.scores import Z_95

    from playground.runs.fingerprint import GRADING

    assert (round(Z_95, 2), GRADING) == (1.96, ("sandbox.python", "sandbox.timeout"))
