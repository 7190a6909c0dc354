"""What we rely on in a server. These meet the stand-in, and under `make engine-check` the real one as well."""

import os
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest
import torch

from playground.agent.engine import Sampling
from playground.common.errors import InputError
from playground.model.sampler import sample

PROMPT = list(range(20, 40))


@pytest.fixture
def url(serve):
    return os.environ.get("PLAYGROUND_VLLM_URL") or serve().url


@pytest.fixture
def model(make_model):
    return make_model(1)


@pytest.fixture
def engine(connect, url, model):
    engine = connect(url)
    engine.check(model.architecture)
    engine.load(model)
    return engine


def test_a_greedy_turn_is_the_built_in_samplers_in_tokens_logprobs_and_routes(engine, model):
    reply, (expected,) = engine.generate(0, PROMPT, Sampling(10, 0.0, (), 0)), sample(model, [PROMPT], 10, 0.0)
    assert reply.tokens == expected.tokens and reply.version == 1
    assert reply.logprobs == pytest.approx(expected.logprobs, abs=1e-4)
    torch.testing.assert_close(reply.routes.sort().values, expected.routes.sort().values)
    assert 0 <= engine.metrics["engine_gap"] < 1e-4


@pytest.mark.parametrize("temperature", [0.5, 1.5])
def test_logprobs_are_at_the_temperature_of_sampling(engine, model, gap, temperature):
    assert gap(model, PROMPT, engine.generate(0, PROMPT, Sampling(8, temperature, (), 0)), temperature) < 1e-4


def test_a_seed_fixes_a_turn_and_a_stop_token_ends_it(engine):
    first, again, other = (
        engine.generate(0, PROMPT, Sampling(8, 1.0, (), seed)).tokens for seed in (2**63 - 1,) * 2 + (1,)
    )
    assert first == again != other
    stopped = engine.generate(0, PROMPT, Sampling(8, 1.0, [first[3]], 2**63 - 1))
    assert stopped.tokens == first[: first.index(first[3]) + 1]


def test_a_later_turn_has_the_routes_of_its_cached_prefix_and_an_update_clears_that(engine, model, make_model, gap):
    prompt = list(range(50))
    first = engine.generate(0, prompt, Sampling(4, 1.0, (), 0))
    second = engine.generate(0, longer := [*prompt, *first.tokens, 7], Sampling(4, 1.0, (), 0))
    assert torch.equal(second.routes[: len(first.routes)], first.routes) and gap(model, longer, second) < 1e-4
    engine.load(newer := make_model(2))
    assert gap(newer, longer, engine.generate(0, longer, Sampling(4, 1.0, (), 0))) < 1e-4


def test_a_turn_may_end_at_the_very_end_of_the_context(engine, configured):
    context = configured().agent.context
    assert len(engine.generate(0, [5] * (context - 3), Sampling(3, 1.0, (), 0)).tokens) == 3
    assert len(engine.generate(0, [5] * (context - 1), Sampling(1, 1.0, (), 0)).tokens) == 1
    with pytest.raises(InputError, match="with 400"):
        engine.generate(0, [5] * (context + 1), Sampling(1, 1.0, (), 0))


def test_turns_outlive_an_update_and_each_token_is_of_the_old_weights_or_the_new(engine, model, make_model, gap):
    with ThreadPoolExecutor(4) as pool:
        turns = [pool.submit(engine.generate, key, [3, 4], Sampling(40, 1.0, (), key)) for key in range(8)]
        engine.load(newer := make_model(2))
    for reply in (turn.result() for turn in turns):
        assert len(reply.tokens) == 40 and reply.routes.shape == (41, 1, 2)
        old = next((n for n in range(40) if gap(newer, [3, 4], reply, first=n) < 1e-4), 40)
        assert not old or reply.version == 1
        assert not old or gap(model, [3, 4], type(reply)(reply.tokens[:old], reply.logprobs[:old])) < 1e-4


def test_a_server_that_a_killed_run_left_paused_is_taken_over(engine, url, connect, make_model, gap):
    engine.close()
    httpx2.post(f"{url}/pause?mode=keep", trust_env=False).raise_for_status()
    (engine := connect(url)).load(model := make_model(2))
    assert gap(model, PROMPT, engine.generate(0, PROMPT, Sampling(4, 1.0, (), 0))) < 1e-4


def test_a_run_notices_when_another_takes_its_server(engine, url, connect, make_model, tmp_path):
    connect(url, folder=str(tmp_path / "other")).load(make_model(2))
    with pytest.raises(InputError, match="taken over by another run"):
        engine.generate(0, PROMPT, Sampling(4, 1.0, (), 0))


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("model.experts=4", "its n_routed_experts is 8, and ours is 4"),
        ("model.rope_theta=50", "its rope_theta is 100.0, and ours is 50.0"),
        ("model.yarn={factor: 2}", "its rope_scaling is None"),
        ("agent.context=100000", "--max-model-len 100000"),
    ],
)
def test_a_server_that_does_not_suit_the_run_is_refused(url, connect, override, message):
    engine = connect(url, override)
    with pytest.raises(InputError, match=f"(?s){url} .*{message}.*vllm serve"):
        engine.check(engine.config.model.architecture)
