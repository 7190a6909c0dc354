import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from playground.model.kernels.moe import has_grouped_mm


def test_replay_decides_the_experts_and_minus_one_leaves_them_free(model):
    tokens = torch.randint(50, (2, 10))
    free = model.decoder(tokens)
    assert torch.equal(model.decoder(tokens, routes=free.routes).hidden, free.hidden)

    routes = torch.full_like(free.routes, -1, dtype=torch.int16)
    routes[1] = (free.routes[1] + 1) % 8
    replayed = model.decoder(tokens, routes=routes)
    assert torch.equal(replayed.routes, torch.stack([free.routes[0], routes[1]]))
    assert_close(replayed.hidden[0], free.hidden[0])
    assert not torch.allclose(replayed.hidden[1], free.hidden[1], atol=0.01)


def test_under_replay_the_router_learns_and_idle_experts_get_zero_gradient(model):
    trace = model.decoder(torch.randint(50, (2, 10)), routes=torch.tensor([1, 5]).expand(2, 10, 2, 2))
    trace.hidden.sum().backward()
    moe = model.decoder.blocks[1].mlp
    assert trace.load.tolist() == [[0, 20, 0, 0, 0, 20, 0, 0]] * 2
    for weight in (moe.router.weight, moe.experts.gate_up, moe.experts.down):
        assert torch.equal(weight.grad.flatten(1).any(1), trace.load[0] > 0)


def test_the_balance_loss_equals_the_papers_formula(model):
    segments = torch.tensor([[4, 4, 4, 9, 9, -1], [0, 0, 0, 0, 0, 0]])
    trace = model.decoder(torch.randint(50, (2, 6)), segments=segments)
    slow = 0
    for segment in (4, 9, 0):
        for scores in trace.scores[segments == segment].unbind(1):
            for expert in range(8):
                f = 8 / (2 * len(scores)) * sum(expert in token.topk(2).indices for token in scores)
                slow += f * (scores[:, expert] / scores.sum(1)).mean() / 2
    assert_close(trace.balance, slow)
    weights = [router.weight for router in model.routers]
    assert_close(*(torch.autograd.grad(loss, weights, retain_graph=True) for loss in (trace.balance, slow)))


def test_the_bias_moves_towards_idle_experts_even_in_bf16(make_model):
    model = make_model(layers=2, experts=4).bfloat16()
    model.routers[0].bias.fill_(7.0)
    model.balance_experts(torch.tensor([[9, 4, 3, 0]]), rate=0.001)
    assert_close(model.state_dict()["decoder.blocks.1.mlp.router.bias"], torch.tensor([6.999, 7.0, 7.001, 7.001]))


def test_an_excluded_group_never_wins_when_all_scores_are_negative(make_model):
    (router,) = make_model(layers=2, experts=4, expert_groups=2, active_groups=1).routers
    router.bias.fill_(-2.0)
    routing = router(torch.randn(100, 32))
    kept = routing.scores.view(100, 2, 2).sum(-1).argmax(-1, keepdim=True)
    assert (routing.experts // 2 == kept).all()


def test_the_fallback_gives_the_same_result_and_is_said_once(make_model, monkeypatch):
    model, tokens = make_model(shared_experts=0), torch.randint(50, (2, 10))
    grouped = model(tokens)

    def missing(*args, **kwargs):
        raise NotImplementedError("no such kernel")

    monkeypatch.setattr(F, "grouped_mm", missing)
    has_grouped_mm.cache_clear()
    with pytest.warns(UserWarning, match="one by one.*no such kernel") as said:
        looped = [model(tokens), model(tokens)]
    has_grouped_mm.cache_clear()
    assert len(said) == 1
    assert_close(looped, [grouped, grouped])
