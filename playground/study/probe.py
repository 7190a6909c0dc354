"""Trying a hint on one turn of an episode, with the teacher that training uses."""

from dataclasses import dataclass

from playground.agent.episode import Episode, Hint, ToolCall
from playground.common.errors import InputError
from playground.common.terminal import printable
from playground.config.schema import FeedbackConfig, ParallelConfig
from playground.objectives import reverse_kl, top_k_targets
from playground.parallel import World
from playground.report.views import render
from playground.study.rollout import Model, open_model
from playground.train.feedback import HintedTurn, Teacher
from playground.train.scoring import Scorer

ROWS, WIDTH = 5, 100  # of the text form


@dataclass(frozen=True)
class Probe:
    """What a hint does to one turn. Each list has an entry for each of the turn's tokens."""

    hint: str
    pieces: list[str]
    before: list[float]
    """The token's probability without the hint."""
    after: list[float]
    kl: list[float]
    """From the model without the hint to the model with it, over the whole vocabulary: the feedback loss."""
    favoured: list[tuple[str, float, float]]
    """The token that gains most from the hint here, with its probability before and after."""
    gain: float
    """As `teacher_gain`: the rise in the log-odds of `better`, or else the fall in this turn's log-probability."""

    def __repr__(self) -> str:
        """The tokens with the largest KL. A notebook shows them all."""
        largest = sorted(range(len(self.kl)), key=lambda place: -self.kl[place])[:ROWS]
        places = sorted(place for place in largest if self.kl[place] >= 0.005)
        width = max([len("Token"), *(len(repr(self.pieces[place])) for place in places)])
        lines = [
            f"Hint: {_line(self.hint)}",
            f"Turn: {_line(''.join(self.pieces))}",
            f"Gain: {self.gain:+.2f} nats. KL: {abs(sum(self.kl)):.2f} nats over {len(self.kl)} tokens.",
        ]
        if places:
            lines.append(f"{'Token':{width}}  Without   With     KL  The hint favours")
        for i in places:
            other, p, q = self.favoured[i]
            row = f"{self.pieces[i]!r:{width}}  {self.before[i]:7.3f}  {self.after[i]:.3f}  {self.kl[i]:5.2f}"
            lines.append(f"{row}  {other!r} {p:.2f} -> {q:.2f}" if q - p >= 0.01 else row)
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        return render("probe.html.jinja", probe=self)


def _line(text: str) -> str:
    return printable(text[:WIDTH], keep="") + "..." * (len(text) > WIDTH)


def probe(model: Model, episode: Episode, turn: int, hint: str, better: str | ToolCall | None = None) -> Probe:
    """Put `hint` before the episode's turn number `turn`, as training would, and compare the two predictions.

    With None as `model`, it takes `trained_toy()` after RL.
    """
    if not (isinstance(episode, Episode) and isinstance(hint, str)):
        raise InputError("`probe` takes one episode, such as episodes[0], the number of a turn, and the hint's text.")
    transformer, _, chat = open_model(model)
    hinted = HintedTurn(episode, "probe", Hint(turn, hint, better).within(episode))
    context, tokens = episode.context(hinted.turn), episode.tokens(hinted.turn)
    vocabulary = transformer.architecture.vocab_size
    if max(context + tokens) >= vocabulary or chat.read(tokens)[0] != hinted.turn.text:
        raise InputError("This episode was played with another tokenizer than this model's. Play one with `rollout`.")

    scorer = Scorer(World(transformer.device), ParallelConfig())
    teacher = Teacher(transformer, chat, scorer, FeedbackConfig())
    sequences = [teacher.sequence(hinted, hinted=False), teacher.sequence(hinted, hinted=True)]
    log_p, log_q = (each["all"] for each in scorer.score(transformer, sequences, lambda x, _: {"all": x}))
    p, q, places = log_p.exp(), log_q.exp(), range(len(tokens))
    favoured = (q - p).argmax(-1).tolist()
    return Probe(
        hint=hint,
        pieces=[chat.decode([token]) for token in tokens],
        before=p[places, tokens].tolist(),
        after=q[places, tokens].tolist(),
        kl=reverse_kl(log_p, *top_k_targets(log_q, vocabulary)).tolist(),
        favoured=[(chat.decode([best]), p[i, best].item(), q[i, best].item()) for i, best in enumerate(favoured)],
        gain=teacher.gains([hinted])[0],
    )
