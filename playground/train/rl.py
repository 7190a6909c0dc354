"""Agent RL: play groups of episodes, review them, centre their rewards, hint at their faults, and make columns."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import Any

import torch

from playground.agent.episode import Episode
from playground.agent.hints import WRITERS, HintWriter, hints_for
from playground.agent.rollout import Agent
from playground.common.seeds import seed_at
from playground.config.plugins import load, load_all
from playground.data.curriculum import CurriculumState, Played, open_curriculum
from playground.data.supply import TaskSupply
from playground.factory.deletion import combine
from playground.model.transformer import Transformer
from playground.monitor import Monitor
from playground.parallel.sharding import frozen_copy
from playground.tasks import Task
from playground.train.columns import Columns, episode_sequences
from playground.train.feedback import Teacher, add_targets, find_hinted_turns
from playground.train.stage import Stage, Work

Group = list[Episode]


class RL(Stage):
    name = "rl"

    def __init__(self, agent: Agent, tasks: TaskSupply, model: Transformer, monitor: Monitor | None = None) -> None:
        """The teacher and the reference start as copies of `model`."""
        super().__init__(agent.config, agent.world, agent.config.rl.temperature)
        self.agent, self.tasks, self.monitor = agent, tasks, monitor or Monitor(self.config)
        self.writers: dict[str, HintWriter] = {**self.monitor.writers, **load_all(self.config, "feedback.writers")}
        self.advantage = load(self.config, "rl.advantage")
        self.curriculum = open_curriculum(tasks, self._combine)
        self.teacher = self.reference = None
        if self.config.feedback.weight:
            self.companions["teacher"] = teacher = frozen_copy(model, self.world)
            self.teacher = Teacher(teacher, agent.chat, self.scorer, self.config.feedback)
        if self.config.rl.kl_weight:
            self.companions["reference"] = self.reference = frozen_copy(model, self.world)

    def work(self, model: Transformer, step: int) -> Work:
        groups = self.play(model, step)
        set_aside = set(self.world.gather_everywhere([g[0].task_id for g in groups if self.monitor.sets_aside(g)]))
        kept = [group for group in groups if group[0].task_id not in set_aside]
        self.curriculum.update(self.world.gather_everywhere([self._result(group) for group in kept]), set_aside)
        sequences = self.sequences(model, kept)
        logged = self.world.gather([[episode.without_routes() for episode in group] for group in groups])
        episodes = [episode for group in logged for episode in group]
        return Work(sequences, self.world.on_first(lambda: self._metrics(episodes)), episodes)

    def after_step(self, model: Transformer) -> None:
        if self.teacher:
            self.teacher.follow(model)

    def state_dict(self) -> dict[str, Any]:
        return self.curriculum.state.model_dump(mode="json")

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.curriculum = open_curriculum(self.tasks, self._combine, CurriculumState.model_validate(state))

    def play(self, model: Transformer, step: int) -> list[Group]:
        """This rank's groups. Where uniform ones are dropped, further rounds try to replace them."""
        rl = self.config.rl
        rounds = 1 + rl.refill_rounds if rl.drop_uniform_groups else 1
        groups: list[Group] = []
        wanted = rl.groups
        for attempt in range(rounds):
            first = (step * rounds + attempt) * rl.groups
            draws = self.world.share(range(first, first + wanted))
            tasks = [task for draw in draws for task in [self.curriculum.draw(draw)] * rl.group_size]
            seeds = [seed_at(self.config.seed, self.name, draw, i) for draw in draws for i in range(rl.group_size)]
            episodes = self.agent.rollouts(model, tasks, seeds, rl.temperature)
            new = [episodes[i : i + rl.group_size] for i in range(0, len(episodes), rl.group_size)]
            self.monitor.review(new)
            groups += new
            wanted = rl.groups - int(self.world.sum(torch.tensor(sum(map(self._counts, groups)))))
            if not wanted:
                break
        return groups

    def sequences(self, model: Transformer, groups: Sequence[Group]) -> list[Columns]:
        """The columns of every segment that has a loss. Each token of an episode, notes too, gets its advantage."""
        rl = self.config.rl
        hinted = find_hinted_turns([e for group in groups for e in group], self.writers)
        if self.teacher:
            self.teacher.teach(model, hinted)
        taught = defaultdict(list)
        for turn in hinted:
            taught[id(turn.episode), turn.turn.segment].append((turn.turn.start, turn.targets))

        sequences = []
        for group in groups:
            for episode, advantage in zip(group, self.advantages(group), strict=True):
                counts = self._counts(group) and (episode.finished or not rl.mask_overlong)
                for segment, sequence in episode_sequences(episode).items():
                    self._add_sampling(sequence, episode, segment)
                    if self.teacher:
                        add_targets(sequence, taught[id(episode), segment], self.teacher.top_k)
                    sequence.trained &= counts
                    if not rl.train_notes:
                        _leave_out_notes(sequence, episode, segment)
                    sequence.weights = advantage * sequence.trained.float()
                    if counts or (sequence.hinted is not None and sequence.hinted.any()):
                        sequences.append(sequence)
        if self.reference:
            for sequence, logprobs in zip(sequences, self.scorer.logprobs(self.reference, sequences), strict=True):
                sequence.reference_logprobs = sequence.spread(logprobs)
        return sequences

    def advantages(self, group: Group) -> list[float]:
        found = self.advantage([episode.reward for episode in group], episodes=group)
        if len(values := list(found) if isinstance(found, Iterable) else []) != len(group):
            raise self.advantage.fault(f"gave {found!r:.60}, and not one number for each of {len(group)} rewards")
        return [self.advantage.number(value) for value in values]

    def _metrics(self, episodes: Sequence[Episode]) -> dict[str, float]:
        metrics = episode_metrics(episodes, {**WRITERS, **self.writers}) | self.monitor.metrics(episodes)
        return metrics | ({"set_aside": len(ids)} if (ids := self.curriculum.state.set_aside) else {})

    def _result(self, group: Group) -> Played:
        return Played(self.curriculum.pool_of(group[0]), sum(map(self.monitor.succeeded, group)), len(group))

    def _combine(self, first: Task, second: Task) -> Task | None:
        """On one rank, so that a slow test cannot make the ranks disagree."""
        return self.world.on_first(lambda: combine(first, second, self.agent.grader))

    def _counts(self, group: Group) -> bool:
        # Outcomes, not rewards: with a length cost, rewards seldom tie.
        is_useful = not self.config.rl.drop_uniform_groups or len(set(map(self.monitor.succeeded, group))) > 1
        return is_useful and not self.monitor.sets_aside(group)

    def _add_sampling(self, sequence: Columns, episode: Episode, segment: int) -> None:
        logprobs = [value for turn in episode.turns if turn.segment == segment for value in turn.logprobs or []]
        sequence.sampled_logprobs = sequence.spread(torch.tensor(logprobs))
        if self.config.rl.router_replay:
            sequence.routes = episode.segments[segment].routes


def _leave_out_notes(sequence: Columns, episode: Episode, segment: int) -> None:
    for turn in episode.turns:
        if turn.is_note and turn.segment == segment:
            sequence.trained[turn.start - 1 : turn.end - 1] = False


def episode_metrics(episodes: Sequence[Episode], writers: Mapping[str, HintWriter] = WRITERS) -> dict[str, float]:
    """Means over a step's episodes, and over its hinted turns for the teacher's gain."""
    values: dict[str, list[float]] = defaultdict(list)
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
            values[f"faults/{name}"].append(bool(hints_for(episode, name, writer)))
        for feedback in filter(None, (turn.feedback for turn in episode.turns)):
            values["teacher_gain"].append(feedback.gain)
            values[f"teacher_gain/{feedback.writer}"].append(feedback.gain)
    hardest = {"max_difficulty": max(values["difficulty"])} if episodes else {}
    return {name: fmean(numbers) for name, numbers in values.items()} | hardest
