"""An engine as a plug-in. The slow one here has no cache and no batch, so it is an oracle for the built-in one."""

from contextlib import nullcontext

import pytest
import torch

from playground import InputError, load_metrics, run
from playground.agent.episode import Reply
from playground.model.transformer import Transformer
from playground.toy import make_task

SMALL = ("model.hidden=32", "model.layers=2", "agent.max_turn_tokens=6", "parallel.rollouts=3")


class Slow:
    """Answers one request at a time, the newest first."""

    def __init__(self, model):
        self.model, self.requests, self.released = model, {}, []

    def submit(self, key, prompt, *, max_new_tokens, temperature, stop, seed):
        self.requests[key] = prompt, max_new_tokens, temperature, stop, torch.Generator().manual_seed(seed)

    @torch.no_grad()
    def collect(self):
        key, (prompt, max_new_tokens, temperature, stop, generator) = self.requests.popitem()
        tokens, logprobs = [], []
        while len(tokens) < max_new_tokens and not set(tokens) & set(stop):
            logits = self.model(torch.tensor([prompt + tokens]))[0, -1]
            log_p = (logits / (temperature or 1)).log_softmax(-1)
            tokens.append(
                int(torch.multinomial(log_p.exp(), 1, generator=generator) if temperature else log_p.argmax())
            )
            logprobs.append(log_p[tokens[-1]].item())
        return {key: Reply(tokens, logprobs)}

    def release(self, key):
        self.released.append(key)


def slow(model):
    return nullcontext(Slow(model))


def test_another_engine_plays_the_same_greedy_episodes(make_agent):
    tasks, opened = [make_task("refactor", level, 0) for level in range(1, 6)], []

    def watched(model):
        opened.append(Slow(model))
        return nullcontext(opened[-1])

    agents = make_agent(*SMALL), make_agent(*SMALL, {"rl.engine": watched})
    model = Transformer(agents[0].config.model.architecture)
    ours, theirs = (agent.rollouts(model, tasks, range(5), 0.0) for agent in agents)
    assert [e.segments[0].tokens for e in ours] == [e.segments[0].tokens for e in theirs]
    assert [e.reward for e in ours] == [e.reward for e in theirs]
    assert len(opened) == 1 and opened[0].released == [2, 3, 4, 1, 0]


def test_rl_trains_on_another_engines_episodes(from_start, tmp_path):
    run(from_start({"rl.engine": slow}, "rl.temperature=0.7"), tmp_path, report=False)
    metrics = load_metrics(tmp_path)
    assert len(metrics) == 2 and metrics.logprob_gap.max() < 1e-4 and metrics.grad_norm.min() > 0


def test_an_engine_must_be_a_context_manager(make_agent):
    agent = make_agent(*SMALL, {"rl.engine": Slow})
    with pytest.raises(InputError, match=r"rl\.engine: .* no context manager"):
        agent.rollouts(Transformer(agent.config.model.architecture), [make_task("api", 1, 0)], [0], 0.0)
