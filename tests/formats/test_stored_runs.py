"""Run folders that earlier releases stored open whole, a newer release's are refused, and none runs code."""

import json
import pickle
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from playground import (
    InputError,
    evaluate_model,
    load_config,
    load_episodes,
    load_metrics,
    load_model,
    load_tokenizer,
    plot_runs,
    probe,
    rollout,
    run,
)
from playground.agent.rollout import Agent
from playground.data.curriculum import CurriculumState, open_curriculum
from playground.data.supply import TaskSupply
from playground.monitor import review_run
from playground.report import write_report
from playground.runs.checkpoint import FORMAT
from playground.runs.export import export_model
from playground.runs.folder import RunFolder

HERE = Path(__file__).parent
CONFIG = HERE / "stored-runs.yaml"


@pytest.fixture
def stored(tmp_path):
    return RunFolder(shutil.copytree(HERE / "first-run", tmp_path / "run"))


def test_every_checkpoint_loads(stored):
    saved = [*stored.saved(), *RunFolder(HERE / "checksummed-run").saved()]
    assert len(saved) == 5
    for checkpoint in saved:
        tensors = load_file(next(checkpoint.glob("*.safetensors")))
        for name, weight in load_model(checkpoint).named_parameters():
            assert torch.equal(weight, tensors[f"model.{name}"])


def test_the_model_still_gives_its_episodes_their_stored_probabilities(stored, tmp_path):
    episodes, tokenizer = load_episodes(stored.path, "after_rl-sampled"), load_tokenizer(stored.path)
    export_model(stored.path, tmp_path / "export")
    assert len(episodes) == 2
    for model in map(load_model, (stored.path, tmp_path / "export")):
        for episode in episodes:
            tokens = torch.tensor(episode.segments[0].tokens[: (turn := episode.turns[0]).end])
            logprobs = model(tokens[None, :-1])[0].log_softmax(-1).gather(1, tokens[1:, None])[turn.start - 1 :, 0]
            assert logprobs.tolist() == pytest.approx(turn.logprobs, abs=1e-4)
            assert episode.prompt in tokenizer.decode(episode.context(turn))


def flattened(scores, path=()):
    for key, value in scores.items():
        yield from flattened(value, (*path, key)) if isinstance(value, dict) else [((*path, key), value)]


@pytest.mark.charts
def test_its_scores_logs_and_report_are_whole(stored):
    scores = stored.read_summary()["eval"]["after_rl"]
    assert dict(flattened(evaluate_model(stored.path))).items() >= dict(flattened(scores)).items()
    assert len(load_metrics(stored.path)) == 6
    assert len(load_episodes(stored.path)) == review_run(stored.path).episodes == 16
    assert "data:image/svg" in write_report(stored.path).read_text()
    assert "All 8 held-out episodes" in stored.browser.read_text()


@pytest.mark.parametrize("name", ["plain", "plugin"])
def test_an_evaluation_goes_on_from_a_stored_episode_file(stored, tmp_path, monkeypatch, name):
    """Commit 338538a wrote the files. A plug-in that asks for the config makes a stamp depend on every key."""
    (tmp_path / "reads_config.py").write_text(
        "def constant(episode, environment, config):\n    return config.reward.goal\n"
    )
    keys = ["eval.greedy=false", "agent.max_turns=1", "agent.max_turn_tokens=4", "precision=fp32"]
    keys += [f"reward.terms=[{tmp_path}/reads_config.py:constant]"] * (name == "plugin")
    file = shutil.copy(HERE / f"episodes_{name}.jsonl", tmp_path)
    with monkeypatch.context() as patch:
        cure = "An episode was played again. Add any new config key to LATER in evaluation/stamps.py."
        patch.setattr(Agent, "score", lambda *_: pytest.fail(cure))
        assert evaluate_model(stored.path, keys, episodes=file)["tasks"] == 2
    evaluate_model(stored.path, [*keys, "draft.weight=0.5"], episodes=file)
    assert Path(f"{file}.replaced").exists() == (name == "plugin")


@pytest.mark.parametrize("kept", [1, 3], ids=["between stages", "within RL"])
def test_it_resumes_to_what_it_was(stored, kept):
    original = RunFolder(HERE / "first-run")
    for checkpoint in stored.saved()[kept:]:
        shutil.rmtree(checkpoint)
    run(load_config(stored.config), stored.path, report=False)
    for line, expected in zip(stored.read_metrics(), original.read_metrics(), strict=True):
        keys = ["step", "tokens", "loss", "grad_norm"]
        assert [line[key] for key in keys] == pytest.approx([expected[key] for key in keys], rel=1e-2, abs=1e-6)
    weights = [load_model(folder.path).state_dict() for folder in (stored, original)]
    torch.testing.assert_close(*weights, atol=1e-4, rtol=0)  # a step moves a weight by about 1e-3


def test_the_run_with_checksums_resumes_and_reports(tmp_path):
    folder = RunFolder(shutil.copytree(HERE / "checksummed-run", tmp_path / "run"))
    lines = folder.read_metrics()
    run(load_config(folder.config, ["stages=[pretrain,warm_start]"]), folder.path)
    assert lines and folder.read_metrics()[: len(lines)] == lines
    assert folder.read_metrics()[-1]["stage"] == "warm_start" and folder.report.is_file()


def test_damage_is_noticed_with_and_without_checksums(stored, tmp_path):
    checksummed = RunFolder(shutil.copytree(HERE / "checksummed-run", tmp_path / "checksummed"))
    for folder, at in [(stored, 8), (checksummed, -1)]:  # in the header, and in a number
        data = bytearray((file := next(folder.saved()[-1].glob("*.safetensors"))).read_bytes())
        data[at] ^= 1
        file.write_bytes(data)
        with pytest.raises(InputError, match="damaged"):
            load_model(folder.path)


def test_a_new_run_carries_its_formats(stored, tmp_path):
    start = ["stages=[pretrain]", "pretrain.steps=0", f"model.source={stored.path}"]
    run(load_config(CONFIG, start), (folder := RunFolder(tmp_path / "new")).path, report=False)
    files = [folder.mark, folder.summary, folder.saved()[0] / "state.json"]
    assert [json.loads(file.read_text())["format"] for file in files] == [1, 1, 1]


@pytest.mark.parametrize("file", [".playground-run", "summary.json", "checkpoints/rl-000002/state.json"])
def test_a_newer_format_is_refused_by_all_that_open_it(playground, stored, tmp_path, file):
    (stored.path / file).write_text(json.dumps({"format": FORMAT + 1}))
    before = {path: path.read_bytes() for path in stored.path.rglob("*") if path.is_file()}
    folder, last, elsewhere = stored.path, stored.saved()[-1], ["--out", tmp_path / "other"]
    commands = [["run", CONFIG, "--out", folder], ["run", CONFIG, f"model.source={folder}", *elsewhere]]
    commands += [["eval", folder], ["eval", last], ["export", folder, *elsewhere]]
    commands += [["solve", folder, "--repo", stored.tokenizer, "Do it."]]
    functions = [load_model, lambda model: rollout(model, 0)]
    if "checkpoints" not in file:  # these read no checkpoint
        commands += [["report", folder], ["monitor", folder]]
        functions += [load_tokenizer, load_metrics, load_episodes, plot_runs]
    for command in commands:
        status, _, err = playground(*command)
        assert status == 2 and f"{Path(file).name}: a newer release" in err and "Upgrade" in err, command
    for function in functions:
        with pytest.raises(InputError, match="a newer release"):
            function(folder)
    assert all(path.read_bytes() == content for path, content in before.items())


class Touch:
    """Unpickling this creates a file."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_opening_and_resuming_a_folder_runs_none_of_its_code(stored, tmp_path, monkeypatch):
    canary = tmp_path / "it ran"
    for folder in (stored.path, stored.tokenizer, *stored.saved()):
        (folder / "theirs.py").write_text(f"open({str(canary)!r}, 'w')\ndef hook(*_): pass\n")
        for name in (".metadata", "__0_0.distcp", "pytorch_model.bin", "last.ckpt", "tokenizer.pkl"):
            (folder / name).write_bytes(pickle.dumps(Touch(canary)))
    settings = json.loads((file := stored.tokenizer / "tokenizer_config.json").read_text())
    file.write_text(json.dumps(settings | {"auto_map": {"AutoTokenizer": ["theirs.hook", "theirs.hook"]}}))
    text = stored.config.read_text()
    for key, old, new in [("callbacks", "[]", "[theirs:hook]"), ("logger", "null", "theirs.py:hook")]:
        assert f"{key}: {old}" in text
        text = text.replace(f"{key}: {old}", f"{key}: {new}")
    stored.config.write_text(text)
    monkeypatch.syspath_prepend(stored.path)

    probe(stored.path, rollout(stored.path, 0), 0, "A hint")
    evaluate_model(stored.path)
    load_metrics(stored.path)
    export_model(stored.path, tmp_path / "export")
    shutil.rmtree(stored.saved()[-1])
    run(load_config(CONFIG), stored.path, report=False)
    assert not canary.exists()

    pickle.loads((stored.path / ".metadata").read_bytes())
    assert canary.exists()


def test_yaml_tags_and_templates_in_a_folder_run_nothing(playground, stored, tmp_path):
    canary, config = tmp_path / "it ran", stored.config.read_text()
    stored.config.write_text(config.replace("seed: 0", f"seed: !!python/object/apply:os.mkdir [{str(canary)!r}]"))
    for command in ("eval", "report"):
        status, _, err = playground(command, stored.path)
        assert status == 2 and "config.yaml, line 1" in err
    stored.config.write_text(config)
    template = f"{{{{ cycler.__init__.__globals__.os.mkdir({str(canary)!r}) }}}}"
    (stored.tokenizer / "chat_template.jinja").write_text(template)
    status, _, err = playground("eval", stored.path)
    assert status == 2 and "chat template" in err
    assert not canary.exists()


def test_a_task_in_a_checkpoint_cannot_choose_its_interpreter(task_file):
    supply = TaskSupply(load_config(None, [f"rl.tasks={task_file}"]))
    parent = supply.training[0]
    created = parent.model_dump(mode="json") | {"id": "created", "python": "/their/program"}
    curriculum = open_curriculum(supply, lambda *_: None, CurriculumState(created=[(parent.id, created)]))
    assert curriculum.tasks["created"].python is None
