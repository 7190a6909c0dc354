"""Text feedback: the model with a hint in its context teaches the model without it, on the faulty turn alone.

A reward says that an episode went badly, but not where or why. A hint h says both. Let y be the turn as the policy
sampled it after the context c. The teacher reads the same y after c and h, and the loss is the mean over y's tokens of

    KL( π(· | c, y_<t)  ‖  π_teacher(· | c, h, y_<t) )

The teacher starts as a copy of the policy, and takes no gradient. Its top k tokens are kept, and one bucket
for all the rest.

    1. The writers in `agent/hints.py` find faults and word the hints. `hinted_turns` gives each faulty turn one.
    2. `Teacher.teach` computes the right side of the KL, and `add_targets` puts it into a sequence's columns.
    3. `feedback_kl` is the loss. `module.py` adds it to the policy's, with the weight `feedback.weight`.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import product

import torch
from torch import Tensor

from playground.agent.chat import Chat
from playground.agent.episode import Episode, Feedback, Hint, Turn
from playground.config.schema import FeedbackConfig
from playground.model.transformer import Transformer
from playground.objectives import reverse_kl, top_k_targets
from playground.parallel.sharding import local_weights
from playground.train.columns import Columns
from playground.train.losses import loss_term
from playground.train.scoring import Scorer, Values


@dataclass
class HintedTurn:
    """A faulty turn y, and its hint h."""

    episode: Episode
    writer: str
    hint: Hint
    targets: Values = field(default_factory=dict)
    """Once taught: the teacher's top `ids` and their `logprobs`, at each of the turn's tokens."""

    @property
    def turn(self) -> Turn:
        return self.episode.turns[self.hint.turn]


def hinted_turns(episode: Episode, writers: Iterable[str]) -> list[HintedTurn]:
    """The episode's faulty turns. Each takes one hint, from the first of these writers that has one."""
    turns: dict[int, HintedTurn] = {}
    for writer in writers:
        for hint in episode.hints[writer]:
            turns.setdefault(hint.turn, HintedTurn(episode, writer, hint))
    return list(turns.values())


class Teacher:
    """π_teacher: a copy of the policy that reads the hints."""

    def __init__(self, model: Transformer, chat: Chat, scorer: Scorer, settings: FeedbackConfig) -> None:
        self.model, self.chat, self.scorer, self.settings = model, chat, scorer, settings
        self.top_k = min(settings.top_k, model.architecture.vocab_size)

    def teach(self, student: Transformer, turns: Sequence[HintedTurn]) -> None:
        """Give each turn its targets, π_teacher(· | c, h, y_<t), and record what they ask of the student."""

        def top_k(logprobs: Tensor, _: Columns) -> Values:
            ids, buckets = top_k_targets(logprobs, self.top_k)
            return {"ids": ids, "logprobs": buckets}

        with_hints = [self.sequence(turn, hinted=True) for turn in turns]
        for turn, targets in zip(turns, self.scorer.score(self.model, with_hints, top_k), strict=True):
            turn.targets = targets
        self._record(student, turns)

    def sequence(self, turn: HintedTurn, hinted: bool, better: bool = False) -> Columns:
        """(c, h, y) or (c, y), to be scored at y. With `better`, the hint's better turn stands in for y."""
        context = self.chat.hinted(turn.episode.context(turn.turn), turn.hint.text if hinted else "")
        tokens = self.chat.write(turn.hint.better or "") if better else turn.episode.tokens(turn.turn)
        return Columns.next_token(context + tokens, [(len(context), len(context) + len(tokens))])

    @torch.no_grad()
    def follow(self, student: Transformer) -> None:
        """θ_teacher ← θ_teacher + rate·(θ_student − θ_teacher), the routers' biases included."""
        if self.settings.teacher_rate:
            for own, new in zip(local_weights(self.model), local_weights(student), strict=True):
                own.lerp_(new, self.settings.teacher_rate)

    # The rest of the class only measures. It tells whether the hints work, and no gradient depends on it.

    def gains(self, turns: Sequence[HintedTurn]) -> list[float]:
        """How far each hint moves the teacher's log-odds of the better turn y⁺ against y, in nats:

            [log π(y⁺ | c, h) − log π(y | c, h)] − [log π(y⁺ | c) − log π(y | c)]

        Where no better turn is known, its two terms are left out. A useless hint has a gain of 0.
        """
        owners, signs, sequences = [], [], []
        for (index, turn), hinted, better in product(enumerate(turns), (True, False), (True, False)):
            if not better or turn.hint.better is not None:
                owners.append(index)
                signs.append(1 if hinted == better else -1)  # as in the formula
                sequences.append(self.sequence(turn, hinted, better))
        gains = [0.0] * len(turns)
        for index, sign, logprobs in zip(owners, signs, self.scorer.logprobs(self.model, sequences), strict=True):
            gains[index] += sign * logprobs.sum().item()
        return gains

    def _record(self, student: Transformer, turns: Sequence[HintedTurn]) -> None:
        """Leave the hint, the KL at each token and the gain on each turn, for the logs and the report."""
        without_hints = [self.sequence(turn, hinted=False) for turn in turns]
        for turn, sequence in zip(turns, without_hints, strict=True):
            add_targets(sequence, [(turn.turn.start, turn.targets)], self.top_k)
        scored = self.scorer.score(student, without_hints, lambda p, columns: {"kl": feedback_kl(p, columns)})
        for turn, values, gain in zip(turns, scored, self.gains(turns), strict=True):
            pieces = [self.chat.decode([token]) for token in turn.episode.tokens(turn.turn)]
            turn.turn.feedback = Feedback(turn.writer, turn.hint.text, pieces, values["kl"].tolist(), gain)


def add_targets(sequence: Columns, taught: Sequence[tuple[int, Values]], k: int) -> None:
    """Give the student's sequence its teacher's columns. Each turn's targets come with the index of its first token."""
    sequence.hinted = torch.zeros(len(sequence), dtype=torch.bool)
    sequence.teacher_ids = torch.zeros(len(sequence), k, dtype=torch.long)
    sequence.teacher_logprobs = torch.zeros(len(sequence), k + 1)
    for start, targets in taught:
        span = slice(start - 1, start - 1 + len(targets["ids"]))  # token i is predicted at position i − 1
        sequence.hinted[span] = True
        sequence.teacher_ids[span] = targets["ids"]
        sequence.teacher_logprobs[span] = targets["logprobs"]


@loss_term(covers="hinted", averaged_over="hinted_tokens")
def feedback_kl(logprobs: Tensor, columns: Columns) -> Tensor:
    """KL(π ‖ π_teacher) at each hinted token."""
    assert columns.teacher_ids is not None and columns.teacher_logprobs is not None
    return reverse_kl(logprobs, columns.teacher_ids, columns.teacher_logprobs)
