"""Agent RL: play groups of episodes, centre their rewards, hint at their faults, and hand over the columns."""

import copy
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

import torch

from playground.agent.episode import Episode
from playground.agent.hints import WRITERS
from playground.agent.rollout import Agent
from playground.factory.supply import TaskSupply
from playground.model.transformer import Transformer
from playground.objectives import group_advantages
from playground.parallel import World
from playground.seeds import seed_at
from playground.stages.columns import Columns, episode_sequences
from playground.stages.scoring import of_targets, score
from playground.stages.stage import Stage, Work
from playground.stages.teacher import Targets, Teacher, find_hinted_turns

Group = list[Episode]


class RL(Stage):
    name = "rl"

    def __init__(self, agent: Agent, world: World, tasks: TaskSupply, model: Transformer) -> None:
        """The teacher and the reference start as copies of `model`."""
        super().__init__(agent.config, world)
        self.agent, self.tasks, self.temperature = agent, tasks, agent.config.rl.temperature
        self.teacher = self.reference = None
        if self.config.feedback.weight:
            self.teacher = Teacher(self._frozen_copy("teacher", model), agent.chat, self.config)
        if self.config.rl.kl_weight:
            self.reference = self._frozen_copy("reference", model)

    def work(self, model: Transformer, step: int) -> Work:
        groups = self.play(model, step)
        sequences = self.sequences(model, groups)
        episodes = self.world.gather([episode for group in groups for episode in group])
        return Work(sequences, episode_metrics(episodes), episodes)

    def after_step(self, model: Transformer) -> None:
        if self.teacher:
            self.teacher.follow(model)

    def play(self, model: Transformer, step: int) -> list[Group]:
        """This rank's groups. Where uniform ones are dropped, further rounds try to replace them."""
        rl = self.config.rl
        rounds = 1 + rl.refill_rounds if rl.drop_uniform_groups else 1
        groups: list[Group] = []
        wanted = rl.groups
        for attempt in range(rounds):
            first = (step * rounds + attempt) * rl.groups
            draws = self.world.share(range(first, first + wanted))
            tasks = [task for draw in draws for task in [self.tasks.draw(draw)] * rl.group_size]
            seeds = [seed_at(self.config.seed, self.name, draw, i) for draw in draws for i in range(rl.group_size)]
            episodes = self.agent.rollouts(model, tasks, seeds, rl.temperature)
            groups += [episodes[i : i + rl.group_size] for i in range(0, len(episodes), rl.group_size)]
            wanted = rl.groups - int(self.world.sum(torch.tensor(sum(map(self._counts, groups)))))
            if not wanted:
                break
        return groups

    def sequences(self, model: Transformer, groups: Sequence[Group]) -> list[Columns]:
        """The columns of every segment that has a loss. Each token of an episode, notes too, gets its advantage."""
        rl = self.config.rl
        hinted = find_hinted_turns([e for group in groups for e in group], self.config.feedback.writers)
        taught = self.teacher.teach(model, hinted) if self.teacher else None
        targets = {id(h.turn): t for h, t in zip(hinted, taught, strict=True)} if taught is not None else {}

        sequences = []
        for group in groups:
            for episode, advantage in zip(group, group_advantages([e.reward for e in group]), strict=True):
                counts = self._counts(group) and (episode.finished or not rl.mask_overlong)
                for segment, sequence in episode_sequences(episode).items():
                    self._add_sampling(sequence, episode, segment)
                    if self.teacher:
                        self._add_targets(sequence, episode, segment, targets, model.architecture.vocab_size)
                    sequence.trained &= counts
                    sequence.weights = advantage * sequence.trained.float()
                    if counts or (sequence.hinted is not None and sequence.hinted.any()):
                        sequences.append(sequence)
        if self.reference:
            self._add_reference(sequences, self.reference)
        return sequences

    def _counts(self, group: Group) -> bool:
        # Outcomes, not rewards: with a length cost, rewards seldom tie.
        return not self.config.rl.drop_uniform_groups or len({episode.solved for episode in group}) > 1

    def _add_sampling(self, sequence: Columns, episode: Episode, segment: int) -> None:
        logprobs = [value for turn in episode.turns if turn.segment == segment for value in turn.logprobs or []]
        sequence.sampled_logprobs = torch.zeros(len(sequence)).masked_scatter(sequence.trained, torch.tensor(logprobs))
        if self.config.rl.router_replay:
            sequence.routes = episode.segments[segment].routes

    def _add_targets(
        self, sequence: Columns, episode: Episode, segment: int, targets: dict[int, Targets], vocab_size: int
    ) -> None:
        k = min(self.config.feedback.top_k, vocab_size)
        sequence.hinted = torch.zeros(len(sequence), dtype=torch.bool)
        sequence.teacher_ids = torch.zeros(len(sequence), k, dtype=torch.long)
        sequence.teacher_logprobs = torch.zeros(len(sequence), k + 1)
        for turn in episode.turns:
            if turn.segment == segment and (target := targets.get(id(turn))):
                span = slice(turn.start - 1, turn.end - 1)
                sequence.hinted[span] = True
                sequence.teacher_ids[span], sequence.teacher_logprobs[span] = target.ids, target.logprobs

    def _add_reference(self, sequences: list[Columns], reference: Transformer) -> None:
        logprobs = [torch.zeros(len(sequence)) for sequence in sequences]
        unrouted = [copy.copy(sequence) for sequence in sequences]
        for sequence, column, own in zip(sequences, logprobs, unrouted, strict=True):
            sequence.reference_logprobs, own.routes = column, None  # the reference chooses its own experts
        for i, q in score(reference, unrouted, self.temperature, self.config.parallel.micro_batch_tokens):
            trained = sequences[i].trained
            logprobs[i][trained] = of_targets(q, sequences[i].targets[trained])

    def _frozen_copy(self, name: str, model: Transformer) -> Transformer:
        self.companions[name] = frozen = copy.deepcopy(model).requires_grad_(False)
        return frozen


def episode_metrics(episodes: Sequence[Episode]) -> dict[str, float]:
    """Means over a step's episodes, and over its hinted turns for the teacher's gain."""
    values: dict[str, list[float]] = defaultdict(list)
    for episode in episodes:
        values["reward"].append(episode.reward)
        values["success"].append(episode.solved)
        values["bad_tool_rate"].append(episode.called_missing_tool)
        values["tokens_per_task"].append(episode.sampled_tokens)
        values["notes_per_task"].append(len(episode.notes))
        values["overlong"].append(not episode.finished)
        for name, term in (episode.outcome.terms if episode.outcome else {}).items():
            values[f"reward/{name}"].append(term)
        for name, writer in WRITERS.items():
            values[f"faults/{name}"].append(any(writer(episode)))
        for feedback in filter(None, (turn.feedback for turn in episode.turns)):
            values["teacher_gain"].append(feedback.gain)
            values[f"teacher_gain/{feedback.writer}"].append(feedback.gain)
    return {name: fmean(numbers) for name, numbers in values.items()}
