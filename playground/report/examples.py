"""Which episodes the report shows. Each is chosen by a rule that the page states, from as few files as will do."""

from dataclasses import dataclass
from functools import cache

from playground.agent.episode import Episode
from playground.report.results import Results


@dataclass(frozen=True)
class Hinted:
    writer: str
    step: int
    episode: Episode


@dataclass(frozen=True)
class Flagged:
    rule: str
    step: int
    episode: Episode


@dataclass(frozen=True)
class Comparison:
    before: Episode
    after: Episode
    gained: int
    """How many held-out tasks went from unsolved to solved."""
    lost: int


def hinted_episodes(results: Results) -> list[Hinted]:
    """For each writer, from the first step at which it gave a hint: the fewest hints, then the highest reward."""
    read, chosen = cache(results.episodes), []
    for writer in results.writers:
        steps, _ = results.series("rl", f"teacher_gain/{writer}")
        episodes = read(f"rl-{steps[0]:06d}") if len(steps) else []
        if hinted := [episode for episode in episodes if writer in _hints(episode)]:
            chosen.append(Hinted(writer, int(steps[0]), min(hinted, key=lambda e: (len(_hints(e)), -e.reward))))
    return chosen


def flagged_episodes(results: Results) -> list[Flagged]:
    """For each rule, from the last step at which it flagged anything: the first such episode, solved ones first."""
    read, chosen = cache(results.episodes), []
    for rule in results.rules:
        steps, shares = results.series("rl", f"flagged/{rule}")
        steps = steps[shares > 0]
        episodes = read(f"rl-{steps[-1]:06d}") if len(steps) else []
        if flagged := [episode for episode in episodes if any(flag.rule == rule for flag in episode.flags)]:
            chosen.append(Flagged(rule, int(steps[-1]), max(flagged, key=lambda episode: episode.solved)))
    return chosen


def episode_with_note(results: Results) -> Episode | None:
    """Of the greedy held-out episodes after RL that go on from a note: the first of the hardest, however it went."""
    noted = [e for e in results.episodes("after_rl-greedy") if any(turn.is_note for turn in e.turns[:-1])]
    return max(noted, key=lambda episode: episode.difficulty, default=None)


def before_and_after(results: Results) -> Comparison | None:
    """The first held-out task that went from unsolved to solved, preferring one that also lost a missing-tool call."""
    after = {episode.task_id: episode for episode in results.episodes("after_rl-sampled")}
    before = results.episodes("before_rl-sampled") if after else []
    pairs = [(episode, after[episode.task_id]) for episode in before if episode.task_id in after]
    if not pairs:
        return None
    gained = [(old, new) for old, new in pairs if new.solved and not old.solved]
    cured = [(old, new) for old, new in gained if old.called_missing_tool and not new.called_missing_tool]
    lost = sum(old.solved and not new.solved for old, new in pairs)
    return Comparison(*(cured or gained or pairs)[0], gained=len(gained), lost=lost)


def _hints(episode: Episode) -> list[str]:
    """The writer of each of the episode's hints."""
    return [turn.feedback.writer for turn in episode.turns if turn.feedback]
