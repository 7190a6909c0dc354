"""An engine as a plug-in. The slow one here has no cache and no batch, so it is an oracle for the built-in one."""

import copy

import pytest
import torch

from playground import InputError, load_metrics, run
from playground.agent.engine import Engine
from playground.agent.episode import Reply, Segment
from playground.model.transformer import Transformer
from playground.toy import make_task

SMALL = ("model.hidden=32", "model.layers=2", "agent.max_turn_tokens=6", "parallel.rollouts=3")


class Slow(Engine):
    def __init__(self):
        self.released = []

    def load(self, model):
        self.model = copy.deepcopy(model)

    @torch.no_grad()
    def generate(self, key, prompt, sampling):
        model, tokens, logprobs = self.model, [], []
        generator = torch.Generator().manual_seed(sampling.seed)
        while len(tokens) < sampling.max_new_tokens and not set(tokens) & set(sampling.stop):
            log_p = (model(torch.tensor([prompt + tokens]))[0, -1] / (sampling.temperature or 1)).log_softmax(-1)
            drawn = torch.multinomial(log_p.exp(), 1, generator=generator)
            tokens.append(int(drawn if sampling.temperature else log_p.argmax()))
            logprobs.append(log_p[tokens[-1]].item())
        return Reply(tokens, logprobs, version=model.version)

    def release(self, key):
        self.released.append(key)


@pytest.mark.parametrize("waves", [True, False])
def test_another_engine_plays_the_same_greedy_episodes(make_agent, waves):
    tasks = [make_task("refactor", level, 0) for level in range(1, 6)]
    agents = make_agent(*SMALL, f"rl.engine=builtin(waves={waves})"), make_agent(*SMALL, {"rl.engine": Slow})
    model = Transformer(agents[0].config.model.architecture)
    ours, theirs = (agent.rollouts(model, tasks, range(5), 0.0) for agent in agents)
    assert [e.segments[0].tokens for e in ours] == [e.segments[0].tokens for e in theirs]
    assert [e.reward for e in ours] == [e.reward for e in theirs]
    assert sorted(agents[1].dispatcher.engine.released) == [0, 1, 2, 3, 4]


def test_rl_trains_on_another_engines_episodes(from_start, tmp_path):
    run(from_start({"rl.engine": Slow}, "rl.temperature=0.7"), tmp_path, report=False)
    metrics = load_metrics(tmp_path)
    assert len(metrics) == 2 and metrics.logprob_gap.max() < 1e-4 and metrics.grad_norm.min() > 0


def test_a_plug_in_that_gives_no_engine_is_refused_before_training(tiny, tmp_path):
    with pytest.raises(InputError, match=r"rl\.engine: .* no subclass of .*Engine"):
        run(tiny({"rl.engine": lambda: "fast"}), tmp_path)
    assert not (tmp_path / "metrics.jsonl").exists()


def test_a_turn_keeps_the_routes_that_it_was_sampled_with():
    segment = Segment([])
    for length, expert in [(2, 0), (5, 1), (6, 2)]:  # newer weights route the whole context anew
        segment.extend_routes(torch.full((length, 1, 1), expert))
    assert segment.routes.flatten().tolist() == [0, 0, 1, 1, 1, 2]
