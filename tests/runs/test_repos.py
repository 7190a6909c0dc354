"""A run plays one snapshot of each repo, keeps those that it holds out, and resumes with the digests it began with."""

import pytest
from lightning import Callback

from playground import InputError, evaluate_model, load_config, run
from playground.data.supply import TaskSupply
from playground.runs import inputs
from playground.tasks import Snapshots, Task, load_tasks

pytestmark = pytest.mark.usefixtures("outside_the_checkout")

TESTS = {"test_app.py": "import app\ndef test(): assert app.SIZE == 7"}
TINY = [
    "model={vocab_size: 400, hidden: 16, layers: 2, heads: 2, kv_rank: 8, experts: 4, expert_width: 8}",
    *("stages=[rl]", "rl={steps: 1, groups: 1, group_size: 2}", "eval.count=2", "eval.baselines=false"),
    "agent={context: 400, max_episode_tokens: 4}",
]


def sizes(seed):
    return Task(id=str(seed), prompt=f"Set SIZE ({seed}).", repo="repo", tests=TESTS)


@pytest.fixture(params=["file", "generator"])
def keys(request, tmp_path):
    (tmp_path / "repo").mkdir()
    (tmp_path / "repo/app.py").write_text("SIZE = None")
    (tmp_path / "repo/.env").write_text("")
    (tmp_path / "t.jsonl").write_text("\n".join(sizes(seed).model_dump_json() for seed in range(10)))
    return [*TINY, "rl.tasks=t.jsonl" if request.param == "file" else {"generator": sizes}]


def test_an_edit_reaches_neither_the_run_nor_its_eval_and_stops_a_resume(keys, tmp_path):
    class Fixes(Callback):
        def on_train_batch_end(self, *_):
            (tmp_path / "repo/app.py").write_text("SIZE = 7")

    config = load_config(None, [*keys, {"callbacks+": Fixes}])
    assert run(config, "run", report=False)["eval"]["after_rl"]["success"] == 0
    assert evaluate_model("run")["success"] == 0
    with pytest.raises(InputError, match=r"(rl\.tasks|generator\.repo): was"):
        run(config, "run", report=False)
    assert TaskSupply(config).draw(0).workspace() == {"app.py": "SIZE = 7"}


def test_a_run_that_hashed_hidden_files_resumes_with_the_same_tasks(keys, monkeypatch):
    def as_released(*arguments):
        return {key: value for key, value in inputs.hash_inputs(*arguments).items() if key != "generator.repo"}

    config = load_config(None, keys)
    with monkeypatch.context() as patch:
        patch.setattr("playground.train.run.hash_inputs", as_released)
        patch.setattr(inputs, "Snapshots", lambda **_: Snapshots(hashes_hidden=True))
        run(config, "run", report=False)
    run(config, "run", report=False)
    held_out = inputs.open_tasks(config, "run").held_out
    assert [task.id for task in held_out] == [task.id for task in load_tasks("run/held_out.jsonl")]
    assert ".env" not in held_out[0].workspace()
