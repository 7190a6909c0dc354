"""Text feedback: the model, with a hint in its context, teaches itself without the hint, on the faulty turn alone."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product

import torch
from torch import Tensor

from playground.agent.chat import Chat
from playground.agent.episode import Episode, Feedback, Turn
from playground.agent.hints import WRITERS, Hint, HintWriter, hints_for
from playground.config.schema import FeedbackConfig
from playground.model.transformer import Transformer
from playground.objectives import top_k_targets
from playground.parallel.sharding import local_weights
from playground.train.columns import Columns
from playground.train.losses import at_hinted_tokens
from playground.train.scoring import Scorer, Values


@dataclass
class HintedTurn:
    episode: Episode
    writer: str
    hint: Hint
    targets: Values = field(default_factory=dict)
    """Once taught: the teacher's columns at each of the turn's tokens."""

    @property
    def turn(self) -> Turn:
        return self.episode.turns[self.hint.turn]


def find_hinted_turns(
    episodes: Sequence[Episode], writers: Mapping[str, HintWriter] | Sequence[str]
) -> list[HintedTurn]:
    """A turn takes one hint, from the first writer that finds fault with it."""
    writers = writers if isinstance(writers, Mapping) else {name: WRITERS[name] for name in writers}
    found: dict[tuple[int, int], HintedTurn] = {}
    for index, episode in enumerate(episodes):
        for name, writer in writers.items():
            for hint in hints_for(episode, name, writer):
                found.setdefault((index, hint.turn), HintedTurn(episode, name, hint))
    return list(found.values())


def add_targets(sequence: Columns, taught: Sequence[tuple[int, Values]], k: int) -> None:
    """Give a sequence its teacher's columns. Each turn's targets come with the index of its first token."""
    sequence.hinted = torch.zeros(len(sequence), dtype=torch.bool)
    sequence.teacher_ids = torch.zeros(len(sequence), k, dtype=torch.long)
    sequence.teacher_logprobs = torch.zeros(len(sequence), k + 1)
    for start, targets in taught:
        span = slice(start - 1, start - 1 + len(targets["ids"]))
        sequence.hinted[span] = True
        sequence.teacher_ids[span], sequence.teacher_logprobs[span] = targets["ids"], targets["logprobs"]


class Teacher:
    def __init__(self, model: Transformer, chat: Chat, scorer: Scorer, settings: FeedbackConfig) -> None:
        self.model, self.chat, self.scorer, self.settings = model, chat, scorer, settings
        self.top_k = min(settings.top_k, model.architecture.vocab_size)

    def teach(self, student: Transformer, turns: Sequence[HintedTurn]) -> None:
        """Give each turn its targets. Its episode keeps a record of the hint, the KL and the teacher's gain."""

        def top_k(distributions: Tensor, _: Columns) -> Values:
            return dict(zip(("ids", "logprobs"), top_k_targets(distributions, self.top_k), strict=True))

        hinted, plain = ([self._sequence(turn, hinted) for turn in turns] for hinted in (True, False))
        for turn, sequence, targets in zip(turns, plain, self.scorer.score(self.model, hinted, top_k), strict=True):
            turn.targets = targets
            add_targets(sequence, [(turn.turn.start, targets)], self.top_k)
        divergences = self.scorer.score(student, plain, at_hinted_tokens)
        for turn, kl, gain in zip(turns, divergences, self.gains(turns), strict=True):
            pieces = [self.chat.decode([token]) for token in turn.episode.tokens(turn.turn)]
            turn.turn.feedback = Feedback(turn.writer, turn.hint.text, pieces, kl["feedback_kl"].tolist(), gain)

    def gains(self, turns: Sequence[HintedTurn]) -> list[float]:
        """How far each hint moves the teacher's log-odds of the better turn against the faulty one, in nats.

        Where no better turn is known, this is how far the faulty turn's log-probability falls. A useless hint has 0.
        """
        terms = [
            (i, 1 if hinted == better else -1, self._sequence(turn, hinted, better))
            for i, turn in enumerate(turns)
            for hinted, better in product((True, False), repeat=2)
            if not better or turn.hint.better is not None
        ]
        gains = [0.0] * len(turns)
        scored = self.scorer.logprobs(self.model, [sequence for *_, sequence in terms])
        for (i, sign, _), logprobs in zip(terms, scored, strict=True):
            gains[i] += sign * logprobs.sum().item()
        return gains

    @torch.no_grad()
    def follow(self, student: Transformer) -> None:
        """θ_teacher ← θ_teacher + rate·(θ_student − θ_teacher), the routers' biases included."""
        if rate := self.settings.teacher_rate:
            for own, new in zip(local_weights(self.model), local_weights(student), strict=True):
                own.lerp_(new, rate)

    def _sequence(self, turn: HintedTurn, hinted: bool, better: bool = False) -> Columns:
        """The turn's own ids, or the better turn's, after the context with or without the hint."""
        context = self.chat.hinted(turn.episode.context(turn.turn), turn.hint.text if hinted else "")
        tokens = self.chat.write(turn.hint.better or "") if better else turn.episode.tokens(turn.turn)
        return Columns.next_token(context + tokens, [(len(context), len(context) + len(tokens))])
