"""The check after every update: a server samples a few turns, and the trainer scores the same tokens.

A server can report success and serve something else, such as the new weights with the old experts. The prompts are
random ids, which spread over the experts. The temperature is not 1, which tells raw log-probabilities from ours.
"""

import math
from random import Random
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from playground.agent.engine import Sampling
from playground.agent.episode import Reply
from playground.model.transformer import Trace, Transformer
from playground.parallel import World
from playground.parallel.sharding import inference

TURNS, NEW_TOKENS, LONGEST, TEMPERATURE = 4, 12, 256, 0.8


class Gap(NamedTuple):
    """How far a server is from the trainer."""

    logprob: float
    """The largest difference in a token's log-probability, with the trainer sent through the server's experts."""
    routes: float
    """The share of the server's choices of an expert that the trainer would not make. It shows a stale router."""


# Rounding can tip a near tie between two experts. Replaying the routes keeps that out of the log-probabilities.
FP32_TOLERANCE = Gap(logprob=1e-3, routes=0.02)
# A logit near 16 moves in steps of 0.125, and each side rounds in other places: a sound SmolLM2 was off by 0.27.
# The rest is room for the worst of a long run's probes. That, and the share of routes, are guesses.
BF16_TOLERANCE = Gap(logprob=1.0, routes=0.2)


def tolerance_for(is_fp32: bool, logprob: float | None) -> Gap:
    """By precision, unless the user names a gap in log-probability. A wider one lets more routes differ too."""
    default = FP32_TOLERANCE if is_fp32 else BF16_TOLERANCE
    return default if logprob is None else Gap(logprob, default.routes * max(logprob / default.logprob, 1))


class Probe:
    """Fixed questions, and the judgement of a server's answers to them."""

    def __init__(self, vocab_size: int, context: int) -> None:
        rng, longest = Random(0), min(context, LONGEST) - NEW_TOKENS
        prompts = [rng.choices(range(vocab_size), k=longest // (turn + 1)) for turn in range(TURNS)]
        self.questions = [(prompt, Sampling(NEW_TOKENS, TEMPERATURE, (), seed)) for seed, prompt in enumerate(prompts)]
        self.tolerance = FP32_TOLERANCE

    @torch.no_grad()
    def gap(self, answers: list[Reply], model: Transformer, world: World) -> Gap:
        """All ranks call it together, with the same answers."""
        prompts = [prompt for prompt, _ in self.questions]
        fed = [torch.tensor(prompt + answer.tokens[:-1]) for prompt, answer in zip(prompts, answers, strict=True)]
        tokens = pad_sequence(fed, batch_first=True).to(model.device)  # (B, T)
        routes = pad_sequence([answer.routes for answer in answers], True, -1).to(model.device)  # (B, T, layers, k)

        def written_logits(trace: Trace) -> Tensor:
            spans = zip(trace.hidden, prompts, fed, strict=True)
            return model.head(torch.cat([hidden[len(prompt) - 1 : len(row)] for hidden, prompt, row in spans]))

        with inference(model, keep_gathered=False), world.autocast():
            logits = model(tokens, routes=routes, read=written_logits)
            own_routes = model(tokens, read=lambda trace: trace.routes)

        written = torch.tensor([token for answer in answers for token in answer.tokens])
        ours = (logits.float().cpu() / TEMPERATURE).log_softmax(-1).gather(-1, written[:, None])[:, 0]
        if not ours.isfinite().all():
            raise FloatingPointError("The model's logits are not finite. Its training has probably diverged.")
        theirs = torch.tensor([logprob for answer in answers for logprob in answer.logprobs or []])
        is_foreign = (routes[..., None] != own_routes[..., None, :]).all(-1)[routes >= 0].cpu()
        gap = torch.stack([(ours - theirs).abs().max(), is_foreign.sum() / max(len(is_foreign), 1)])
        return Gap(*world.max(gap.nan_to_num(math.inf)).tolist())  # so that the ranks cannot judge differently

    def disagreement(self, gap: Gap) -> str | None:
        """What is wrong with a server that is so far from the trainer, if anything."""
        if gap.logprob > self.tolerance.logprob:
            return (
                f"disagrees with the trainer after an update: log-probabilities differ by up to {gap.logprob:.3g}, "
                f"and {self.tolerance.logprob:g} is allowed. It may have kept old weights, as vLLM 0.30 on a CPU does "
                "with experts, serve another architecture, or lack --logprobs-mode processed_logprobs. "
                "docs/engines.md has the cures. If it is only rounding, raise vllm(tolerance=…)."
            )
        if gap.routes > self.tolerance.routes:
            return (
                f"disagrees with the trainer after an update: {gap.routes:.0%} of its choices of experts differ. "
                "It may have kept its routers' old biases. If it is only rounding, raise vllm(tolerance=…)."
            )
        return None

    def changed(self, before: list[Reply], after: list[Reply]) -> str | None:
        """The same judgement between two sets of a server's answers. A turn counts up to where its tokens part."""
        gaps = []
        for old, new in zip(before, after, strict=True):
            for a, b, x, y in zip(old.tokens, new.tokens, old.logprobs or [], new.logprobs or [], strict=False):
                if a != b:
                    break
                gaps.append(abs(x - y))
        return self.disagreement(Gap(max(gaps, default=math.inf), routes=0.0))
