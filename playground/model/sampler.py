"""Sampling with continuous batching: sequences join and leave at any tick, and each keeps its row of the cache."""

import heapq
import math
import operator
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.func import functional_call

from playground.common.errors import InputError
from playground.common.local import local
from playground.common.seeds import seed_at
from playground.model.cache import Cache
from playground.model.transformer import Trace, Transformer

OPENING = 64  # tokens; prompts that agree for this long, as after a system prompt, compute what they share only once


@dataclass(frozen=True)
class Completion:
    tokens: list[int]
    """What was sampled, with the stop token if there was one."""
    logprobs: list[float]
    """Of each token, at the temperature of sampling, or at 1 if that was 0."""
    routes: Tensor
    """(len(prompt) + len(tokens) − 1, moe_layers, k), on the CPU: the experts of every position that was fed."""


@dataclass
class Row:
    """One key's sequence, and the request that is extending it."""

    index: int
    tokens: list[int]
    cached: int  # how many of the tokens the cache holds
    routes: list[np.ndarray]  # of the cached tokens, in pieces
    max_new_tokens: int
    temperature: float
    stop: frozenset[int]
    seed: int
    logprobs: list[float] = field(default_factory=list)

    @property
    def opening(self) -> tuple[int, ...] | None:
        return tuple(self.tokens[:OPENING]) if len(self.tokens) > OPENING else None


class Sampler:
    """`submit` requests, then `tick` while `busy`.

    The cache belongs to the weights, and to the autocast of the first tick. When either changes, make a new sampler.
    """

    def __init__(self, model: Transformer, prefill_tokens: float = math.inf) -> None:
        """A tick feeds at most `prefill_tokens` of prompts, or else just one prompt. The others wait their turn."""
        self.model, self.prefill_tokens = model, prefill_tokens
        self.device = model.device
        self._rows: dict[Hashable, Row] = {}
        self._busy: dict[Hashable, Row] = {}
        self._free: list[int] = []  # a heap of released rows

    @property
    def busy(self) -> bool:
        return bool(self._busy)

    @cached_property
    def _cache(self) -> Cache:
        return Cache(self.model.architecture, self.device, autocast_dtype(self.device) or self.model.head.weight.dtype)

    @cached_property
    def _cast_weights(self) -> dict[str, Tensor]:
        """What autocast would cast again on every tick. A sharded model's weights arrive cast already."""
        dtype = autocast_dtype(self.device)
        return {
            name: weight.detach().to(dtype)
            for name, weight in self.model.named_parameters(remove_duplicate=False)
            if dtype not in (None, weight.dtype) and weight.ndim > 1 and local(weight) is weight
            if not name.endswith(("embedding.weight", "router.weight"))  # autocast leaves these alone
        }

    def submit(
        self,
        key: Hashable,
        prompt: Sequence[int],
        *,
        max_new_tokens: int = 64,
        temperature: float = 1.0,
        stop: Iterable[int] = (),
        seed: int = 0,
    ) -> None:
        """Ask for a completion of the whole `prompt`. What this key's row already holds of it is not fed again."""
        if key in self._busy:
            raise InputError(f"{key!r} is still being sampled. Wait for its completion, or release it.")
        tokens, stop = self._ids(prompt, "a prompt"), self._ids(stop, "stop")
        if not tokens:
            raise InputError("A prompt is empty. Give it at least one token.")
        if not isinstance(max_new_tokens, int) or max_new_tokens < 1:
            raise InputError(f"max_new_tokens must be a whole number, 1 or more, not {max_new_tokens!r}.")
        if not isinstance(temperature, int | float) or not 0 <= temperature < math.inf:
            raise InputError(f"temperature must be a number, 0 (greedy) or more, not {temperature!r}.")

        if old := self._rows.get(key):
            # The last token is always fed, because its logits are needed.
            index, cached = old.index, common_prefix(old.tokens[: old.cached], tokens[:-1])
            routes = [np.concatenate(old.routes)[:cached]]
        else:
            index, cached, routes = heapq.heappop(self._free) if self._free else len(self._rows), 0, []
        row = Row(index, tokens, cached, routes, max_new_tokens, temperature, frozenset(stop), seed)
        self._rows[key] = self._busy[key] = row

    def release(self, key: Hashable) -> None:
        """Give up a key's row, and its request if one is running."""
        self._busy.pop(key, None)
        if row := self._rows.pop(key, None):
            heapq.heappush(self._free, row.index)

    @torch.inference_mode()
    def tick(self) -> dict[Hashable, Completion]:
        """Add one token to every busy row, in one call of the model. Returns the completions that this ends."""
        if not self._busy:
            return {}
        donors = self._donors()
        admitted = self._admit(donors)
        rows = list(admitted.values())
        logits = self._feed(rows, donors)
        settings = [[row.temperature for row in rows], [uniform(row.seed, len(row.tokens)) for row in rows]]
        temperatures, draws = torch.from_numpy(np.array(settings, dtype=np.float32)).to(self.device).unbind()
        tokens, logprobs = choose(logits, temperatures, draws)

        finished = {}
        for key, row, token, logprob in zip(admitted, rows, tokens.tolist(), logprobs.tolist(), strict=True):
            row.tokens.append(token)
            row.logprobs.append(logprob)
            if token in row.stop or len(row.logprobs) == row.max_new_tokens:
                row.routes = [np.concatenate(row.routes)]
                routes = torch.from_numpy(row.routes[0])
                finished[key] = Completion(row.tokens[-len(row.logprobs) :], row.logprobs, routes)
                del self._busy[key]
        return finished

    def _donors(self) -> dict[Hashable, Row]:
        """For each opening in the cache, a row from which new rows can copy it."""
        if all(row.cached for row in self._busy.values()):
            return {}
        return {row.opening: row for row in self._rows.values() if row.cached > OPENING}

    def _admit(self, donors: dict[Hashable, Row]) -> dict[Hashable, Row]:
        admitted, taken, coming = {}, 0, set()
        for key, row in self._busy.items():
            if not row.cached and row.opening and row.opening not in donors:
                if row.opening in coming:
                    continue  # a tick later, it can be copied
                coming.add(row.opening)
            prefill = len(row.tokens) - row.cached - 1
            if not (prefill and taken) or taken + prefill <= self.prefill_tokens:
                admitted[key], taken = row, taken + prefill
        return admitted

    def _copy(self, donor: Row, row: Row, length: int) -> None:
        self._cache.copy_row(donor.index, row.index, length)
        row.cached, row.routes = length, [np.concatenate(donor.routes)[:length]]

    def _feed(self, rows: list[Row], donors: dict[Hashable, Row]) -> Tensor:
        """Run what the cache lacks of each row, packed into one line. Returns the (rows, V) logits that come next."""
        # The episodes of a group start alike. One of them is fed, and the others copy it.
        first: dict[tuple[int, ...], Row] = {}
        leaders = [row if row.cached else first.setdefault(tuple(row.tokens), row) for row in rows]
        fed = [row for row, leader in zip(rows, leaders, strict=True) if row is leader]
        for row in fed:
            if not row.cached and (donor := donors.get(row.opening)):
                self._copy(donor, row, common_prefix(donor.tokens[: donor.cached], row.tokens[:-1]))

        tokens: list[int] = []
        positions: list[int] = []
        segments: list[int] = []
        last = {}
        for row in fed:
            tokens += row.tokens[row.cached :]
            positions += range(row.cached, len(row.tokens))
            segments += [row.index] * (len(row.tokens) - row.cached)
            last[row.index] = len(tokens) - 1
        columns = torch.from_numpy(np.array([[tokens], [positions], [segments]])).to(self.device).unbind()
        ends = torch.from_numpy(np.array([last[leader.index] for leader in leaders])).to(self.device)

        def read(trace: Trace) -> tuple[Tensor, Tensor]:
            return self.model.head(trace.hidden[0].index_select(0, ends)), trace.routes[0]

        if weights := self._cast_weights:
            options = {"cache": self._cache, "read": read}
            logits, routes = functional_call(self.model, weights, columns, options, tie_weights=False)
        else:
            logits, routes = self.model(*columns, cache=self._cache, read=read)

        routes, start = routes.cpu().numpy(), 0
        for row in fed:
            row.routes.append(routes[start : (start := last[row.index] + 1)])
        for row, leader in zip(rows, leaders, strict=True):
            row.cached = len(row.tokens)
            if row is not leader:
                self._copy(leader, row, row.cached)
        return logits

    def _ids(self, values: Iterable[int], what: str) -> list[int]:
        try:
            ids = list(map(operator.index, values))
        except TypeError:
            raise InputError(f"Expected a list of token ids for {what}, not {values!r:.60}.") from None
        size = self.model.architecture.vocab_size
        if ids and not 0 <= min(ids) <= max(ids) < size:
            wrong = next(token for token in ids if not 0 <= token < size)
            raise InputError(f"Token id {wrong} in {what} is outside the model's vocabulary, 0 to {size - 1}.")
        return ids


def sample(
    model: Transformer,
    prompts: Iterable[Sequence[int]],
    max_new_tokens: int = 64,
    temperature: float = 1.0,
    stop: Sequence[int] = (),
    seed: int = 0,
) -> list[Completion]:
    """Complete each list of ids, up to and including a token in `stop`. Temperature 0 is greedy."""
    sampler = Sampler(model)
    for i, prompt in enumerate(prompts):
        sampler.submit(
            i, prompt, max_new_tokens=max_new_tokens, temperature=temperature, stop=stop, seed=seed_at(seed, i)
        )
    done: dict[Hashable, Completion] = {}
    while sampler.busy:
        done |= sampler.tick()
    return [done[i] for i in range(len(done))]


def autocast_dtype(device: torch.device) -> torch.dtype | None:
    return torch.get_autocast_dtype(device.type) if torch.is_autocast_enabled(device.type) else None


def choose(logits: Tensor, temperatures: Tensor, draws: Tensor) -> tuple[Tensor, Tensor]:
    """One token per row and its log-probability: the first at which the cumulative probability reaches the draw."""
    greedy = temperatures == 0
    logprobs = (logits.float() / temperatures.masked_fill(greedy, 1.0)[:, None]).log_softmax(-1)
    cumulative = logprobs.exp().cumsum(-1)
    total = cumulative[:, -1:]
    if not math.isfinite(total.sum()):
        raise FloatingPointError("The model's logits are not finite. Its training has probably diverged.")
    tokens = torch.searchsorted(cumulative, draws[:, None] * total)
    if greedy.any():
        tokens = torch.where(greedy[:, None], logits.argmax(-1, keepdim=True), tokens)
    return tokens[:, 0], logprobs.gather(-1, tokens)[:, 0]


def uniform(seed: int, position: int) -> float:
    """A draw from (0, 1] that depends on nothing else, so that a sequence is the same in any batch."""
    return (seed_at(seed, position) + 1) / 2**63


def common_prefix(a: list[int], b: list[int]) -> int:
    return next((i for i, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))
