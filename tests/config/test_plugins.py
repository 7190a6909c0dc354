import json
import re
import shutil
from functools import partial
from pathlib import Path
from random import Random
from types import MappingProxyType

import numpy as np
import pytest
import torch
from forked import run_on_ranks
from lightning import Callback
from safetensors.torch import load_file
from torch.multiprocessing import ProcessRaisedException

from playground import (
    ComposerModule,
    Hint,
    InputError,
    Outcome,
    Task,
    launch,
    load_config,
    load_episodes,
    load_metrics,
    load_model,
    probe,
    rollout,
    run,
    tool_call,
)
from playground.agent.chat.signatures import tool_schema
from playground.agent.loop import Reply
from playground.common.errors import Stopped
from playground.config import dump_config
from playground.config.plugins import load, load_all, versions
from playground.data.supply import TaskSupply
from playground.evaluation.evaluator import is_long
from playground.evaluation.stored import evaluate_model
from playground.report import write_report
from playground.runs.fingerprint import fingerprint, refuse_changes
from playground.toy import make_task
from playground.train.rl import RL
from playground.train.warm_start import WarmStart

pytestmark = pytest.mark.usefixtures("outside_the_checkout")

IDEAS = """\
from pathlib import Path

import torch
from lightning import Callback

from playground import Hint
from playground.agent.coding import CodingEnvironment
from playground.toy import make_task

Path("imported").touch()


def turns(episode, environment, each=0.25):
    return each * len(episode.turns)


def first_turn(episode):
    yield Hint(0, "Think again.")


def sign(rewards):
    return [1.0 if reward == max(rewards) else -1.0 for reward in rewards]


def squared(logprobs, columns):
    return logprobs.exp().square().sum(-1)


def greet(environment, name: str, word="Hello"):
    "Greet someone."
    return f"{word}, {name}"


def easy(seed):
    return make_task("navigation", 1, seed)


class Mine(CodingEnvironment):
    pass


class Counting(torch.optim.Optimizer):
    "Its state is made late, and has a number, a list that grows and a counter in each group."

    def __init__(self, groups, lr):
        super().__init__(groups, {"lr": lr, "calls": 0})

    @torch.no_grad()
    def step(self, closure=None):
        for group in self.param_groups:
            group["calls"] += 1
            for p in group["params"]:
                state = self.state[p] = self.state[p] or {"n": 0, "last": []}
                state["n"], state["last"] = state["n"] + 1, [*state["last"][-2:], p.grad.clone()]
                p -= group["lr"] * sum(state["last"][1:], state["last"][0]) / (state["n"] + group["calls"])


class StopOnce(Callback):
    def __init__(self, folder, at):
        self.stop, self.at, self.seen = folder / "STOP", at, 0

    def on_train_batch_end(self, trainer, module, outputs, *_):
        self.seen += 1
        outputs["metrics"]["seen"] = self.seen
        if self.seen == self.at and trainer.is_global_zero:
            self.stop.touch()

    def state_dict(self):
        return {"seen": torch.tensor(self.seen)}

    def load_state_dict(self, state):
        self.seen = state["seen"].item()


def forgetful(episode, weight=0.1):
    return weight


def goal(episode, environment):
    return 1


def add(a: int, b: int = 0):
    return a + b


def difficulty(logprobs, columns):
    return logprobs.sum(-1)


def unseeded(seed, counter=[]):
    counter.append(seed)
    return make_task("api", 1, len(counter))


def untestable(seed):
    return make_task("api", 1, seed).model_copy(update={"tests": {}})


class Blind(CodingEnvironment):
    def judge(self):
        pass


class Unclosed(torch.optim.SGD):
    def step(self):
        pass


number = 3
"""
TRAINING = [
    "reward.terms+=ideas.py:turns(each=0.5)",
    "feedback.writers+=ideas.py:first_turn",
    "rl.advantage=ideas.py:sign",
    "rl.losses+=ideas.py:squared",
    "optimizer.algorithm=ideas.py:Counting",
    "generator=ideas.py:easy",
]


@pytest.fixture(autouse=True)
def ideas(outside_the_checkout):
    Path("ideas.py").write_text(IDEAS)
    return Path("ideas.py")


def weights(folder):
    files = sorted(sorted(Path(folder).glob("checkpoints/rl-*"))[-1].glob("*.safetensors"))
    return [load_file(file) for file in files]


def assert_same_runs(a, b):
    torch.testing.assert_close(weights(a), weights(b), atol=0, rtol=0)
    columns = ["loss", "squared", "reward/turns", "teacher_gain/first_turn", "seen"]
    assert load_metrics(a)[columns].equals(load_metrics(b)[columns])


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("reward.terms+=gone.py:turns", "gone.py: no such plug-in file"),
        ("reward.terms+=no_module:turns", "cannot import no_module"),
        ("reward.terms+=ideas.py:turn", r"has no turn\. Did you mean turns\?"),
        ("reward.terms+=ideas.py:number", "is a int, which cannot be called"),
        ("reward.terms+=ideas.py:sign", r"takes \(rewards\).* sign\(episode, environment\) -> float"),
        ("reward.terms+=ideas.py:turns(every=2)", "unexpected keyword argument 'every'"),
        ("reward.terms+=ideas.py:turns(2)", "must be named"),
        ("reward.terms+=ideas.py:turns(each=open('x'))", "be literals"),
        ("reward.terms=[ideas.py:turns(a=1, b=2)]", "put quotes around"),
        ("reward.terms+=turns", "one of outcome, length, bad_tool, or module:name"),
        ("reward.terms+=__main__:turns", "Save it in a file"),
        ("reward.terms+=ideas.py:forgetful", "would get the environment as `weight`"),
        ("reward.terms+=ideas.py:goal", "already has a term called goal"),
        ("agent.tools+=ideas.py:add", "would get the environment as `a`"),
        ("rl.losses+=ideas.py:difficulty", "already the name of a metric"),
        ("generator=ideas.py:unseeded", "different tasks for one seed"),
        ("generator=ideas.py:untestable", "no `tests`"),
        ("environment=ideas.py:Blind", "does not take the episode"),
        ("optimizer.algorithm=ideas.py:Unclosed", "takes no `closure`"),
        ("logger=tensorboard(nme='x')", "nme"),
        ("rl.advantage+=ideas.py:sign", "is not a list"),
        ("rl.advantage=ideas.py:turns", r"turns\(rewards\) -> list\[float\]"),
        ("feedback.writers=[styel]", "missing_tool, style, communication"),
        ("agent.tools+=ideas.py:greet(wrod='Hi')", "wrod"),
        ("callbacks+=ideas.py:StopOnce", "missing a required argument: 'at'"),
        ("callbacks+=ideas.py:number", "gave 3"),
        ("logger=tensorbored", "one of tensorboard, wandb"),
        ("generator=builtins:abs", r"abs\(seed\) -> Task"),
        ("environment=builtins:repr", "no object with `tools`"),
        ("optimizer.algorithm=builtins:len", "returned"),
        ("optimizer.algorithm=torch.optim:SGD(lr=0.1)", "schedule sets that"),
        ("optimizer.algorithm=torch.optim:SGD(momentum=-1)", "Invalid momentum"),
    ],
)
def test_a_wrong_plugin_is_refused_before_any_step(tiny, start, override, message):
    with pytest.raises(InputError, match=message):
        run(tiny(f"model.source={start}", override), "out")
    assert not list(Path("out").glob("checkpoints/*"))


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ({"reward.terms+": lambda episode, environment: None}, "gave None, where a finite number"),
        ({"reward.terms+": lambda episode, environment: float("nan")}, "gave nan"),
        ({"rl.advantage": lambda rewards: rewards[1:]}, "one number for each of 2"),
        ({"rl.losses+": lambda logprobs, columns: logprobs.mean()}, r"gave shape \(\)"),
        ({"rl.losses+": lambda logprobs, columns: columns.weights}, "no gradient"),
        ({"feedback.writers+": lambda episode: ["Think."]}, r"must yield Hint\(turn, text\)"),
        ({"feedback.writers+": lambda episode: [Hint(99, "Think.")]}, "for turn 99"),
    ],
)
def test_a_wrong_result_names_its_plugin(from_start, override, message):
    with pytest.raises(InputError, match=message):
        run(from_start(override), "out")


def test_a_fault_in_the_file_is_placed(from_start, ideas):
    ideas.write_text("import os\nos.nothing\n")
    with pytest.raises(InputError, match=r"ideas\.py, line 2: AttributeError"):
        run(from_start("rl.advantage=ideas.py:sign"), "out")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_beside_its_config_saved_on_windows(encoding):
    (folder := Path("mes idées (2)")).mkdir()
    (folder / "helper_of_mine.py").write_text("HALF = 0.5\n")
    code = "from helper_of_mine import HALF\r\ndef f(episode, environment, word):\r\n    return HALF * len(word)"
    (folder / "é.py").write_bytes(code.encode(encoding))
    (folder / "c.yaml").write_text("reward:\n  terms+:\n    - é.py:f(word='a.py:b, c')\n", encoding="utf-8")
    Path("dumped.yaml").write_text(dump_config(load_config(folder / "c.yaml")), encoding="utf-8")
    terms = load_all(load_config("dumped.yaml"), "reward.terms")
    assert list(terms) == ["outcome", "length", "f"]
    assert terms["f"](None, None) == 4.5


def test_the_policy_gives_a_tools_arguments_but_not_the_configs(make_agent):
    agent = make_agent("agent.tools+=ideas.py:greet(word='Hi')")
    turns = iter(
        [tool_call("greet", name="Al"), tool_call("greet", name="Al", word="Yo"), tool_call("greet", name=1), ""]
    )
    episode = agent.play(make_task("api", 1, 0), lambda _: Reply(agent.chat.write(next(turns))), score=False)
    assert [(turn.result[:6], turn.fault) for turn in episode.turns[:3]] == [("Hi, Al", None)] + [
        ("error:", "bad_arguments")
    ] * 2
    schema = tool_schema("greet", agent.tools["greet"].__get__(object()))["function"]
    assert (schema["description"], list(schema["parameters"]["properties"])) == ("Greet someone.", ["name"])


def test_the_advantage_and_the_loss_set_the_gradient(make_agent, start):
    def reinforce(logprobs, columns):
        return -columns.weights * logprobs[range(len(logprobs)), columns.targets]

    own = {"rl.advantage": lambda rewards, episodes: [len(e.turns) for e in episodes], "rl.losses": [reinforce]}
    sizes = "rl.groups=2", "rl.group_size=2", "parallel.micro_batch_tokens=64", "agent.max_episode_tokens=30"
    agent, model = make_agent(*sizes, "feedback.weight=0", "balance.loss_weight=0", own), load_model(start)
    module = ComposerModule(model, RL(agent, TaskSupply(agent.config), model))
    work = module.stage.work(model, 0)
    module.accumulate_gradients(work.sequences)

    terms = []
    for episode in work.episodes:
        for turn in episode.turns:
            ids = torch.tensor(episode.context(turn) + episode.tokens(turn))
            logprobs = model(ids[None])[0, turn.start - 1 : -1].log_softmax(-1).gather(-1, ids[turn.start :, None])
            terms.append(-len(episode.turns) * logprobs)
    expected = torch.autograd.grad(torch.cat(terms).mean(), list(model.parameters()))
    torch.testing.assert_close(tuple(p.grad for p in model.parameters()), expected, atol=1e-4, rtol=1e-3)


def test_a_writers_lessons_reach_the_warm_start(make_agent, examples):
    agent = make_agent("feedback.writers+=untested.py:untested", "warm_start.lessons=1")
    texts = [agent.chat.decode(WarmStart(agent).demonstration(seed).segments[-1].tokens) for seed in range(40)]
    taught = [text for text in texts if "Run the tests first." in text]
    assert 10 < len(taught) < 30  # it shares them with the toy world's
    assert all(text.endswith("<|user|>Run the tests first.<|end|><|assistant|><|call|>test<|end|>") for text in taught)


def test_a_hint_that_moves_nothing_gets_one_warning(from_start, caplog):
    def idle(episode):
        yield Hint(0, "")

    run(from_start({"feedback.writers": [idle]}, "rl.steps=5"), "out")
    (warning,) = [record.getMessage() for record in caplog.records if "gain" in record.getMessage()]
    assert "from idle" in warning and "`lessons`" in warning


def test_plugins_resume_exactly(from_start):
    run(from_start(*TRAINING, "rl.steps=5", "callbacks+=ideas.py:StopOnce(at=9)"), "whole")
    with pytest.raises(Stopped):
        run(from_start(*TRAINING, "rl.steps=5", "callbacks+=ideas.py:StopOnce(at=4)"), "halves")
    run(from_start(*TRAINING, "rl.steps=5", "callbacks+=ideas.py:StopOnce(at=4)"), "halves")
    assert_same_runs("whole", "halves")


def test_plugins_run_on_two_ranks_and_resume_there(from_start, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    sharded = [*TRAINING, "rl.steps=3", "parallel.ep=2", "parallel.dense_shard=2", "logger=tensorboard"]
    assert launch(from_start(*sharded, "callbacks+=ideas.py:StopOnce(at=9)"), "whole", 2)["world_size"] == 2
    stopping = from_start(*sharded, "callbacks+=ideas.py:StopOnce(at=1)")
    with pytest.raises(ProcessRaisedException, match="stopped after step 1 of rl"):
        run_on_ranks(2, stopping, "halves")
    run_on_ranks(2, stopping, "halves")
    assert_same_runs("whole", "halves")


def test_a_plugin_may_move_but_not_change(from_start, ideas):
    run(from_start("reward.terms+=ideas.py:turns"), "out")
    Path("moved.py").write_text(IDEAS + "\n\ndef unrelated():\n    pass\n")
    run(from_start("reward.terms+=moved.py:turns"), "out")
    ideas.write_text(IDEAS.replace("each * len", "each + len"))
    for changed in ("ideas.py:turns", "moved.py:turns(each=1)"):
        with pytest.raises(InputError, match=r"reward\.terms: was"):
            run(from_start(f"reward.terms+={changed}"), "out")


EDITABLE = """
import functools, torch

def helper():
    return 10

def decorated(function):
    return lambda *arguments: function(*arguments)

class Base:
    scale = 11

    @property
    def size(self):
        return 12 + helper()

class Thing(Base):
    def __init__(self, rewards=None):
        self.weight = 13

    @torch.no_grad()
    def step(self, rewards):
        return 14

    @staticmethod
    def other():
        return 15

    def __call__(self, rewards):
        pass

def make(weight):
    return lambda rewards: weight

@decorated
@functools.cache
def wrapped(rewards):
    return 16

closure, instance, method = make(17), Thing(), Thing().step
weighted = lambda weights, rewards: 0
bound = functools.partial(weighted, [18])
"""


@pytest.mark.parametrize(
    ("name", "numbers"),
    [
        ("Thing", range(10, 16)),
        ("instance", [13]),
        ("method", [13, 14]),
        ("wrapped", [16]),
        ("closure", [17]),
        ("bound", [18]),
    ],
)
def test_any_edit_to_a_plugins_code_changes_its_version(name, numbers):
    def version(code):
        Path("edited.py").write_text(code)
        return versions(load_config(None, [f"rl.advantage=edited.py:{name}"]))["rl.advantage"]

    assert version(EDITABLE) == version(f"# moved down\n{EDITABLE}\nunrelated = 1".replace("\n", " \r\n"))
    assert all(version(EDITABLE) != version(EDITABLE.replace(str(number), "99")) for number in numbers)


def test_a_run_from_before_a_key_existed_had_its_default():
    contents = {"warm_start.lesson_writers": []}
    done = {"rl": {key: x for key, x in fingerprint(load_config(), "rl", contents).items() if key != "rl.advantage"}}
    refuse_changes(done, load_config(), contents, "old")
    with pytest.raises(InputError, match=r"rl\.advantage: was mean"):
        refuse_changes(done, load_config(None, ["rl.advantage=ideas.py:sign"]), contents, "old")


def test_an_object_is_never_taken_for_the_bare_name_in_another_process():
    config = load_config(None, {"optimizer.algorithm": partial(torch.optim.SGD, momentum=0.9)})
    Path("dumped.yaml").write_text(dump_config(config))
    assert "SGD(momentum=0.9)" in Path("dumped.yaml").read_text()
    with pytest.raises(InputError, match="Save it in a file"):
        versions(load_config("dumped.yaml"))


def test_each_folders_plugin_imports_its_own_neighbour():
    for number in (1, 2):
        Path(str(number)).mkdir()
        Path(f"{number}/neighbour.py").write_text(f"VALUE = {number}")
        Path(f"{number}/idea.py").write_text("from neighbour import VALUE\nidea = lambda rewards: VALUE")
    assert [load(load_config(None, f"rl.advantage={n}/idea.py:idea"), "rl.advantage")([]) for n in (1, 2)] == [1, 2]


def test_lessons_get_the_writers_arguments(make_agent):
    def writer(episode, text="A"):
        return []

    writer.lessons = lambda episode, rng, text="A": [Hint(0, text, "Done")]
    agent = make_agent({"feedback.writers": [partial(writer, text="Bee")]}, "warm_start.lessons=1")
    assert any(
        "Bee" in agent.chat.decode(WarmStart(agent).demonstration(seed).segments[-1].tokens) for seed in range(9)
    )


def test_an_environment_made_by_a_function_in_a_cell(from_start):
    class Echo:
        tools = MappingProxyType({})

        def judge(self, episode):
            return Outcome(np.True_, {"score": np.float32(2)}, {"seen": {1}})

        def demonstrate(self, rng):
            return "Yes"

    own = {"environment": lambda task: Echo()}
    tasks = {"generator": lambda seed: Task(id=str(seed), prompt="Say yes.", info={"n": np.int64(seed)})}
    run(from_start(own, tasks, "stages=[warm_start,rl]"), "out")
    assert evaluate_model("out", own)["success"] == 1
    assert load_episodes("out")[0].outcome.info == {"seen": [1]}


def test_objects_from_a_notebook(from_start):
    def bonus(episode, environment, size):
        return size

    class Steps(Callback):
        steps = 0

        def on_after_backward(self, *_):
            self.steps += 1

        def on_train_batch_end(self, trainer, *_):
            trainer.should_stop = trainer.callback_metrics["rl/reward/bonus"].item() == self.steps

    own = {"reward.terms+": partial(bonus, size=2), "callbacks": [steps := Steps()]}
    run(from_start(own, "rl.steps=9"), "out")
    assert load_metrics("out")["reward/bonus"].tolist() == [2] * steps.steps == [2, 2]
    with pytest.raises(InputError, match=r"reward\.terms: was"):
        run(from_start(own | {"reward.terms+": partial(bonus, size=3)}, "rl.steps=9"), "out")


@pytest.mark.charts
def test_opening_someone_elses_run_imports_none_of_its_code(from_start, ideas):
    run(from_start(*TRAINING, "callbacks+=ideas.py:StopOnce(at=9)"), "theirs")
    ideas.write_text(IDEAS + "# another file, as far as this process knows\n")
    Path("imported").unlink()

    model = load_model("theirs")
    probe(model, rollout(model, 0), 0, "A hint")
    assert write_report("theirs") and len(load_metrics("theirs")) and load_episodes("theirs")._repr_html_()
    assert evaluate_model("theirs") == json.loads(Path("theirs/summary.json").read_text())["eval"]["after_rl"]
    run(from_start("model.source=theirs"), "ours")
    with pytest.raises(InputError, match=r"generator is .*never imported"):
        evaluate_model("theirs", ["eval.count=3"])

    original = Path("theirs/config.yaml").read_text()
    Path("theirs/more.yaml").write_text(f"agent.tools+: [{ideas.resolve()}:greet]")
    for key, config in {
        "environment": original.replace("environment: coding", f"environment: {ideas.resolve()}:Mine"),
        "agent.tools": "extends: more.yaml\n" + original.replace("  tools: []\n", ""),
    }.items():
        Path("theirs/config.yaml").write_text(config)
        for use in (partial(evaluate_model, "theirs"), partial(rollout, "theirs", 0)):
            with pytest.raises(InputError, match=f"pass {re.escape(key)} yourself"):
                use()
    assert not Path("imported").exists()
    assert evaluate_model("theirs", ["agent.tools=[ideas.py:greet]"])["tasks"] == 2
    assert Path("imported").exists()


def test_an_environment_takes_its_tasks_from_a_file_that_has_no_code(from_start, experiments):
    shutil.copy(experiments / "examples/largest.py", ".")
    lines = [
        {"id": str(n), "prompt": "Largest?", "info": {"digits": Random(n).sample("123456789", 4)}} for n in range(20)
    ]
    Path("tasks.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    own = ["environment=largest.py:Largest"]
    summary = run(from_start(*own, "rl.tasks=tasks.jsonl", "stages=[warm_start,rl]"), "out")
    assert 0 < summary["eval"]["after_rl"]["tasks"] < 10  # they share a prompt, and still count as different tasks
    assert evaluate_model("out", own) == summary["eval"]["after_rl"]


def test_a_script_that_never_ends_makes_a_long_task(make_agent):
    class Endless:
        def __init__(self, task):
            self.tools, self.turns = {"walk": lambda: "Go on."}, 0

        def judge(self, episode):
            return Outcome(False, {})

        def demonstrate(self, rng):
            self.turns += 1
            assert self.turns < 1000, "nothing stops the script"
            return tool_call("walk")

    assert is_long(Task(id="walk", prompt="Walk."), make_agent({"environment": Endless}))
