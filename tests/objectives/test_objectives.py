import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.distributions import Categorical, kl_divergence

from playground.objectives import (
    clipped_policy_loss,
    entropy,
    group_advantages,
    length_cost,
    reference_kl_loss,
    reverse_kl,
    top_k_targets,
)


def logits(seed, *shape, scale=3.0):
    return scale * torch.randn(*shape, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)


def test_equal_rewards_leave_exactly_no_advantage():
    reward = torch.tensor(0.35).item()
    assert group_advantages([reward] * 8) == [0.0] * 8
    assert group_advantages([0.35] * 7) == [0.0] * 7
    assert group_advantages([reward] * 7 + [0.0]) == pytest.approx([0.35 / 8] * 7 + [-0.35 * 7 / 8])


@given(st.floats(1, 1e4), st.floats(1e-3, 1), st.sampled_from([0, 0.5, 1 - 1e-12, 1, 2]))
def test_the_length_cost_has_its_slope(x, k, q):
    slope = (length_cost(x * 1.001, k, q) - length_cost(x * 0.999, k, q)) / (x * 0.002)
    assert slope == pytest.approx((1 + k * x) ** -q, rel=1e-4)
    assert length_cost(0, k, q) == 0


@pytest.mark.parametrize(
    ("ratio", "advantage", "loss", "gradient"),
    [
        (1, 2, -2, -2),
        (1.25, 1, -1.25, -1.25),
        (1.5, 1, -1.28, 0),
        (1.5, -1, 1.5, 1.5),
        (0.5, -1, 0.8, 0),
        (0.5, 1, -0.5, -0.5),
    ],
)
def test_clipping_stops_only_moves_that_have_gone_far_enough(ratio, advantage, loss, gradient):
    logprob = torch.tensor(math.log(0.1 * ratio), requires_grad=True)
    value = clipped_policy_loss(logprob, torch.tensor(math.log(0.1)), torch.tensor(advantage), 0.2, 0.28)
    value.backward()
    assert (value.item(), logprob.grad.item()) == pytest.approx((loss, gradient), abs=1e-6)


def test_the_reference_term_averages_to_the_kl_and_its_gradient():
    policy, reference = logits(0, 7).requires_grad_(), logits(1, 7)
    expected = kl_divergence(Categorical(logits=policy), Categorical(logits=reference))
    logprobs = policy.log_softmax(-1)
    actual = (logprobs.exp().detach() * reference_kl_loss(logprobs, reference.log_softmax(-1))).sum()
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(torch.autograd.grad(actual, policy), torch.autograd.grad(expected, policy))


@pytest.mark.parametrize("k", [10, 11, 99])
def test_the_whole_vocabulary_gives_the_exact_reverse_kl(k):
    student, teacher = logits(0, 5, 11).requires_grad_(), logits(1, 5, 11).requires_grad_()
    expected = kl_divergence(Categorical(logits=student), Categorical(logits=teacher))
    actual = reverse_kl(student.log_softmax(-1), *top_k_targets(teacher.log_softmax(-1), k))
    torch.testing.assert_close(actual, expected)
    actual.sum().backward()
    torch.testing.assert_close(student.grad, torch.autograd.grad(expected.sum(), student)[0])
    assert teacher.grad is None


@given(st.integers(0, 99), st.integers(1, 9), st.sampled_from([1.0, 30.0]))
def test_a_tail_bucket_is_the_kl_of_the_merged_distributions(seed, k, scale):
    p, q = logits(seed, 11, scale=scale).softmax(-1), logits(seed + 1, 11, scale=scale).softmax(-1)
    order = q.argsort(descending=True)
    p_merged, q_merged = (torch.cat([x[order[:k]], x[order[k:]].sum()[None]]) for x in (p, q))
    actual = reverse_kl(p.log().float(), *top_k_targets(q.log().float(), k))
    assert actual.item() == pytest.approx((p_merged * (p_merged / q_merged).log()).sum().item(), rel=1e-4, abs=1e-5)


def test_entropy():
    torch.testing.assert_close(entropy(logits(0, 4, 9).log_softmax(-1)), Categorical(logits=logits(0, 4, 9)).entropy())
