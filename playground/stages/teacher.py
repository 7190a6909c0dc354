"""Text feedback: the model, with a hint in its context, teaches itself without the hint, on the faulty turn alone."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product

import torch
from torch import Tensor

from playground.agent.chat import Chat
from playground.agent.episode import Episode, Feedback, Turn
from playground.agent.hints import WRITERS, Hint
from playground.config import Config
from playground.model.transformer import Transformer
from playground.objectives import reverse_kl, top_k_targets
from playground.stages.columns import Columns
from playground.stages.scoring import of_targets, score


@dataclass
class HintedTurn:
    episode: Episode
    writer: str
    hint: Hint

    @property
    def turn(self) -> Turn:
        return self.episode.turns[self.hint.turn]


@dataclass
class Targets:
    """The teacher's distribution at each of a turn's n tokens."""

    ids: Tensor  # (n, k)
    logprobs: Tensor  # (n, k + 1)


def find_hinted_turns(episodes: Sequence[Episode], writers: Sequence[str]) -> list[HintedTurn]:
    """A turn takes one hint, from the first writer that finds fault with it."""
    found: dict[tuple[int, int], HintedTurn] = {}
    for index, episode in enumerate(episodes):
        for writer in writers:
            for hint in WRITERS[writer](episode):
                found.setdefault((index, hint.turn), HintedTurn(episode, writer, hint))
    return list(found.values())


class Teacher:
    def __init__(self, model: Transformer, chat: Chat, config: Config) -> None:
        self.model, self.chat, self.config = model, chat, config

    def teach(self, student: Transformer, turns: Sequence[HintedTurn]) -> list[Targets]:
        """The targets for each turn. The turn also keeps a record of its hint, its KL and the teacher's gain."""
        hinted = self._score(self.model, [self._sequence(turn, hinted=True) for turn in turns])
        targets = {i: Targets(*top_k_targets(q, self.config.feedback.top_k)) for i, q in hinted}
        plain = self._score(student, [self._sequence(turn, hinted=False) for turn in turns])
        kl = {i: reverse_kl(p, targets[i].ids, targets[i].logprobs) for i, p in plain}
        for i, (turn, gain) in enumerate(zip(turns, self.gains(turns), strict=True)):
            pieces = [self.chat.decode([token]) for token in turn.episode.tokens(turn.turn)]
            turn.turn.feedback = Feedback(turn.writer, turn.hint.text, pieces, kl[i].tolist(), gain)
        return [targets[i] for i in range(len(turns))]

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
        for index, q in self._score(self.model, [sequence for *_, sequence in terms]):
            i, sign, sequence = terms[index]
            gains[i] += sign * of_targets(q, sequence.targets[sequence.trained]).sum().item()
        return gains

    @torch.no_grad()
    def follow(self, student: Transformer) -> None:
        """θ_teacher ← θ_teacher + rate·(θ_student − θ_teacher), the routers' biases included."""
        if rate := self.config.feedback.teacher_rate:
            for own, new in zip(_weights(self.model), _weights(student), strict=True):
                own.lerp_(new, rate)

    def _score(self, model: Transformer, sequences: list[Columns]) -> Iterator[tuple[int, Tensor]]:
        return score(model, sequences, self.config.rl.temperature, self.config.parallel.micro_batch_tokens)

    def _sequence(self, turn: HintedTurn, hinted: bool, better: bool = False) -> Columns:
        """The turn's own ids, or the better turn's, after the context with or without the hint."""
        context = self.chat.hinted(turn.episode.context(turn.turn), turn.hint.text if hinted else "")
        tokens = self.chat.write(turn.hint.better or "") if better else turn.episode.tokens(turn.turn)
        return Columns.next_token(context + tokens, [(len(context), len(context) + len(tokens))])


def _weights(model: Transformer) -> list[Tensor]:
    return [*model.parameters(), *model.buffers()]  # unlike state_dict, these name a tied weight once
