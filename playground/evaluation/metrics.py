"""What a step of RL logs about its episodes."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean

from playground.agent.environments.notes import note_truth
from playground.agent.episode import Episode
from playground.agent.hints import WRITERS, HintWriter, hints_for


def episode_metrics(episodes: Sequence[Episode], writers: Mapping[str, HintWriter] = WRITERS) -> dict[str, float]:
    """Means over a step's episodes, its turns for `faults_per_turn`, its hinted turns and its checked notes.

    An episode that its environment broke off is only counted.
    """
    values: dict[str, list[float]] = defaultdict(list)
    broken = sum(bool(episode.error) for episode in episodes)
    episodes = [episode for episode in episodes if not episode.error]
    for episode in episodes:
        values["reward"].append(episode.reward)
        values["success"].append(episode.solved)
        values["bad_tool_rate"].append(episode.called_missing_tool)
        values["tokens_per_task"].append(episode.sampled_tokens)
        values["notes_per_task"].append(len(episode.notes))
        values["difficulty"].append(episode.difficulty)
        values["overlong"].append(not episode.finished)
        for name, term in (episode.rewards | (episode.outcome.terms if episode.outcome else {})).items():
            values[f"reward/{name}"].append(term)
        for name, writer in writers.items():
            hints = episode.hints[name] if name in episode.hints else hints_for(episode, name, writer)
            values[f"faults/{name}"].append(bool(hints))
            hinted = {hint.turn for hint in hints}
            values[f"faults_per_turn/{name}"] += [index in hinted for index in range(len(episode.turns))]
        for feedback in filter(None, (turn.feedback for turn in episode.turns)):
            values["teacher_gain"].append(feedback.gain)
            values[f"teacher_gain/{feedback.writer}"].append(feedback.gain)
    hardest = {"max_difficulty": max(values["difficulty"])} if episodes else {}
    errors = {"environment_errors": broken} if broken else {}
    notes = {f"note_truth/{field}": share for field, share in note_truth(episodes).items()}
    return {name: fmean(numbers) for name, numbers in values.items() if numbers} | hardest | errors | notes
