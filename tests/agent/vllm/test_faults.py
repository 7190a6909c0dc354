"""Servers that are stale, restarted, down, hung or started wrongly."""

import shutil
from concurrent.futures import CancelledError, ThreadPoolExecutor
from threading import Event

import pytest

from playground.agent.engine import Sampling
from playground.agent.engines.vllm import server as server_module
from playground.agent.engines.vllm.command import Needs
from playground.agent.engines.vllm.engine import read_urls
from playground.common.errors import InputError

PROMPT, TURN = [3, 4, 5], Sampling(4, 1.0, (), 0)


@pytest.fixture(autouse=True)
def brisk(monkeypatch):
    monkeypatch.setattr(server_module, "WATCH_SECONDS", 0.05)
    monkeypatch.setattr(server_module, "FIRST_PATIENCE", 0.05)


@pytest.fixture
def server(serve):
    return serve()


@pytest.fixture
def model(make_model):
    return make_model(1)


@pytest.fixture
def engine(server, connect, model):
    (engine := connect(server.url)).load(model)
    return engine


def once(server, name, action):
    """Do it when that call next comes, before it is answered."""
    actions = [action]
    server.before_answer = lambda called: called == name and actions and actions.pop()()


def hang(server, stack):
    """The next turn is never answered. Returns an event that is set once it has come."""
    came, over = Event(), Event()
    stack.callback(over.set)
    server.process.before_token = lambda _: came.is_set() or came.set() or over.wait()
    return came


@pytest.mark.parametrize(
    ("stale", "message"),
    [
        ("mlp.experts", "log-probabilities differ"),
        ("lm_head", "log-probabilities differ"),
        ("bias", "of experts differ"),
    ],
)
def test_a_reload_that_keeps_old_weights_stops_the_run(serve, connect, make_model, model, stale, message):
    sound, faulty = serve(), serve()
    (engine := connect([sound.url, faulty.url])).load(model)
    faulty.process.stale = stale
    with pytest.raises(InputError, match=f"{faulty.url} disagrees .*{message}"):
        engine.load(make_model(2))


def test_a_wider_tolerance_lets_it_pass_and_the_gap_is_still_reported(server, connect, model):
    server.process.stale = "mlp.experts"
    (engine := connect(server.url, tolerance=100)).load(model)
    assert engine.metrics["engine_gap"] > 0.01


def test_raw_logprobs_are_caught_even_if_the_server_denies_them(server, engine, make_model):
    server.process.options.logprobs_mode = "raw_logprobs"
    with pytest.raises(InputError, match=r"differ .*processed_logprobs"):
        engine.load(make_model(2))


def test_a_fault_shows_before_the_stages_that_precede_rl(server, connect, model, tmp_path):
    server.process.stale = "mlp.experts"
    with pytest.raises(InputError, match="disagrees"):
        connect(server.url, "stages=[warm_start, rl]").check(model.architecture)
    assert not list((tmp_path / "weights").iterdir())


def test_bf16_passes_with_half_the_bytes_and_a_stale_reload_still_fails(serve, connect, make_model, model):
    server = serve("precision=bf16")
    (engine := connect(server.url)).load(model)
    assert 1e-3 < engine.metrics["engine_gap"] < 0.5
    size = (server.process.reloads[-1] / "model.safetensors").stat().st_size
    assert size < 3 * sum(parameter.numel() for parameter in model.parameters())
    server.process.stale = "mlp.experts"
    with pytest.raises(InputError, match="disagrees"):
        engine.load(make_model(2))


def test_a_turn_from_a_restarted_server_is_dropped_and_the_weights_go_back(server, engine, model, gap):
    once(server, "generate", server.restart)
    reply = engine.generate(0, PROMPT, TURN)
    assert server.process.prompts.count(PROMPT) == 2 and gap(model, PROMPT, reply) < 1e-4


def test_such_a_turn_is_dropped_even_if_the_server_is_mended_before_it_arrives(server, engine, model, gap):
    answer, mended = server.answer, Event()

    def slow_answer(path, authorization, arguments):
        if arguments.get("token_ids") != PROMPT or mended.is_set():
            result = answer(path, authorization, arguments)
            if "ready" in arguments.get("new_version", ""):
                mended.set()
            return result
        result = type(server.process)(server.arguments, server.environment).generate(**arguments)
        server.restart()
        mended.wait()
        return result

    server.answer = slow_answer
    assert gap(model, PROMPT, engine.generate(0, PROMPT, TURN)) < 1e-4


@pytest.mark.parametrize("call", ["pause", "collective_rpc", "resume"])
def test_a_restart_in_the_middle_of_an_update(server, engine, make_model, gap, call):
    once(server, call, server.restart)
    engine.load(newer := make_model(2))
    assert gap(newer, PROMPT, engine.generate(0, PROMPT, TURN)) < 1e-4


@pytest.mark.parametrize(("fault", "message"), [("options", "must be started with"), ("reload", "disagrees")])
def test_a_server_that_comes_back_faulty_is_not_sampled_from(server, engine, fault, message):
    process = type(server.process)(server.arguments, server.environment)
    if fault == "options":
        process.options.logprobs_mode = "raw_logprobs"
    else:
        process.stale = "mlp.experts"
    server.process = process
    with pytest.raises(InputError, match=message):
        engine.generate(0, PROMPT, TURN)


def test_a_server_that_stays_down_is_named(server, engine):
    server.is_down, engine.servers[0].patience = True, 0.2
    with pytest.raises(InputError, match=f"{server.url} cannot be reached.*to resume"):
        engine.generate(0, PROMPT, TURN)


def test_a_hang_ends_at_the_deadline_and_the_turn_is_asked_for_again(server, engine, model, gap, stack):
    hang(server, stack)
    engine.apis[0].timeout = 1
    assert gap(model, PROMPT, engine.generate(0, PROMPT, TURN)) < 1e-4


def test_a_server_that_stays_hung_is_named(server, engine):
    server.process.pause("keep")
    engine.apis[0].timeout = engine.servers[0].patience = 0.1
    with pytest.raises(InputError, match=rf"{server.url} did not answer within 0.1 s.*timeout="):
        engine.generate(0, PROMPT, TURN)


def test_closing_ends_a_waiting_turn_and_removes_the_weights(server, engine, stack, tmp_path):
    came = hang(server, stack)
    with ThreadPoolExecutor() as pool:
        turn = pool.submit(engine.generate, 0, PROMPT, TURN)
        came.wait()
        engine.close()
    assert isinstance(turn.exception(), CancelledError) and not list((tmp_path / "weights").iterdir())


def test_a_turn_that_spans_an_update_has_the_older_version(server, engine, make_model, gap):
    halfway, loaded = Event(), Event()
    server.process.before_token = lambda written: (
        written == 2 and not halfway.is_set() and (halfway.set(), loaded.wait())
    )
    with ThreadPoolExecutor() as pool:
        turn = pool.submit(engine.generate, 0, PROMPT, TURN)
        halfway.wait()
        engine.load(newer := make_model(2))
        loaded.set()
    reply = turn.result()
    assert reply.version == 1 and gap(newer, PROMPT, reply, first=2) < 1e-4 < gap(newer, PROMPT, reply)
    assert engine.generate(0, PROMPT, TURN).version == 2


def test_only_new_weights_are_sent_and_only_the_newest_are_kept(server, engine, model, make_model, tmp_path):
    for each, version, reloads in [
        (model, 1, 1),
        (model, 2, 2),
        (make_model(3), 2, 3),
        (model, None, 4),
        (model, None, 5),
    ]:
        each.version = version
        engine.load(each)
        assert len(server.process.reloads) == reloads
    assert list(tmp_path.glob("weights/*/*")) == server.process.reloads[-1:]


def test_the_weights_that_a_killed_run_left_are_removed(server, engine, connect, model):
    engine.loop.close([])
    connect(server.url).load(model)
    assert [path.exists() for path in server.process.reloads] == [False, True]


def test_a_folder_that_the_server_cannot_see_is_named(server, engine, make_model):
    once(server, "collective_rpc", lambda: shutil.rmtree(engine.folder.path))
    with pytest.raises(InputError, match=r"could not load .*folder="):
        engine.load(make_model(2))


def test_episodes_are_shared_out_and_each_stays_on_its_server(serve, connect, model):
    servers = serve(), serve()
    (engine := connect(f"{servers[0].url}/v1, {servers[1].url}/")).load(model)
    for key in (0, 2, 4, 6, 6, 4, 2, 0):
        engine.generate(key, [key], TURN)
    assert [sorted(p[0] for p in each.process.prompts if len(p) == 1) for each in servers] == [
        [0, 0, 4, 4],
        [2, 2, 6, 6],
    ]


@pytest.mark.parametrize(
    "options",
    [
        ["VLLM_SERVER_DEV_MODE"],
        ["VLLM_MLA_DISABLE"],
        ["--tokens-only"],
        ["--enable-return-routed-experts"],
        ["--logprobs-mode", "processed_logprobs"],
    ],
    ids=lambda options: options[0],
)
def test_a_missing_option_is_named_before_training(serve, connect, model, options):
    with pytest.raises(InputError) as refusal:
        connect(serve(without=options).url, "stages=[warm_start, rl]").check(model.architecture)
    assert options[0] in str(refusal.value).splitlines()[0]


def test_the_key_comes_from_the_environment(serve, connect, model, monkeypatch):
    server = serve(VLLM_API_KEY="sesame")
    monkeypatch.setenv("VLLM_API_KEY", "barley")
    with pytest.raises(InputError, match=r"another key .*VLLM_API_KEY"):
        connect(server.url).load(model)
    monkeypatch.setenv("VLLM_API_KEY", "sesame")
    connect(server.url).load(model)


@pytest.mark.parametrize(
    "overrides",
    [
        "model={attention: grouped, head_dim: 32, dense_layers: 2}",
        "model={attention: grouped, head_dim: 32, qk_norm: true, router: softmax, shared_experts: 0, routed_scale: 1, "
        "layers: 3, dense_layers: 0, later_dense_layers: [1]}",
        "model={shared_experts: 0, yarn: {factor: 2, original_context: 64}}",
    ],
    ids=["llama", "qwen3_moe", "yarn"],
)
def test_other_families(serve, connect, make_model, overrides):
    (engine := connect(serve(overrides).url, overrides)).load(model := make_model(1, overrides))
    assert engine.generate(0, PROMPT, TURN).routes.shape == (6, model.architecture.moe_layers, 2)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("model.rope_dim=8", "width 24. Make model.nope_dim \\+ model.rope_dim 32"),
        ("model.rope_dim=24", "width 40 on a CPU"),
        ("model.v_dim=48", "model.v_dim"),
        ("model.hidden=48", "model.hidden"),
        ("model.rope_interleave=false", "rope_interleave"),
        ("model.yarn={factor: 2, original_context: 16}", "the 32 positions"),
        ("model.router=softmax", "no such architecture"),
    ],
)
def test_a_shape_that_vllm_cannot_serve(configured, override, message):
    config = configured(override)
    with pytest.raises(InputError, match=message):
        Needs.of(config, config.model.architecture, "fp32", "cpu").command("DIR")


@pytest.mark.parametrize("override", ["agent.overflow=truncate", "eval.baselines=true"])
def test_truncation_needs_room_for_a_turn_beyond_the_context(server, connect, model, override):
    with pytest.raises(InputError, match="--max-model-len 76"):
        connect(server.url, override).check(model.architecture)


@pytest.mark.parametrize("url", ["", [], 8000, "localhost:8000", "http://a:99999", "http://a:1,b", "http://a:1?x"])
def test_a_bad_url(url):
    with pytest.raises(InputError, match="not a server's address"):
        read_urls(url)


@pytest.mark.parametrize("argument", [{"timeout": 0}, {"patience": "long"}, {"tolerance": -1}])
def test_a_bad_argument(server, connect, argument):
    with pytest.raises(InputError, match=f"{next(iter(argument))} must be a number"):
        connect(server.url, **argument)
