"""The recipe: check the inputs, then run the stages in order, going on from the last checkpoint if there is one."""

import json
import logging
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

from lightning import Callback
from lightning.pytorch.loggers import Logger, WandbLogger
from transformers import PreTrainedTokenizerBase

from playground.agent.chat import Chat, byte_chat
from playground.agent.chat.tokenizer import train_tokenizer
from playground.agent.rollout import Agent, is_harmless, open_grader
from playground.common.files import read_text, write_text
from playground.common.json_lines import tidied
from playground.config import Config, dump_config, plugins
from playground.config.loading import flatten
from playground.config.schema import TOY_MODEL, ModelConfig, StageName
from playground.data import demonstrations
from playground.data.corpus.mix import Corpus
from playground.data.supply import TaskSupply
from playground.evaluation.evaluator import Evaluator
from playground.model.architecture import Architecture
from playground.module import ComposerModule
from playground.monitor import Monitor, open_reviewer
from playground.monitor.alarm import HackAlarm
from playground.parallel import World
from playground.parallel.layout import check_layout
from playground.parallel.sharding import empty_model
from playground.report import write_report
from playground.runs.checkpoint import RunState, load_tensors, named_tensors, read_state
from playground.runs.fingerprint import content_hash, fingerprint, refuse_changes, tasks_hash
from playground.runs.folder import FORMAT, RunFolder
from playground.runs.models import Source, check_vocabulary, load_tokenizer
from playground.tasks import Grader, save_tasks
from playground.toy.text import transcripts
from playground.train import callbacks
from playground.train import preflight as rehearsal
from playground.train.pretrain import Pretrain
from playground.train.rl import RL
from playground.train.stage import Stage
from playground.train.trainer import fit
from playground.train.warm_start import WarmStart

log = logging.getLogger(__name__)

SUMMARY_FORMAT = FORMAT
T = TypeVar("T")


def run(
    config: Config, out: str | Path, *, report: bool = True, after_stage: Callable[[StageName], None] | None = None
) -> dict[str, Any]:
    """Run `config` in the folder `out`, or resume it there. Returns what it writes to `summary.json`.

    `after_stage` is called with each stage's name once that stage is saved, even if an earlier call trained it.
    """
    started = time.monotonic()
    plugins.versions(config)
    rehearsal.check_names(config)
    world, corpus, tasks = World.launched(config), Corpus(config), TaskSupply(config)
    rehearsal.check_tasks(config, tasks)
    folder = RunFolder(out)
    with open_grader(config, trusted=_is_toy(config, tasks)) as grader, ExitStack() as stack:
        if tasks.is_coding:
            grader.check(tasks.from_files)
        world.on_first(lambda: stack.enter_context(folder.claimed()))
        try:
            return Run(config, folder, world, corpus, tasks, grader).finish(started, report, after_stage)
        except FloatingPointError as error:
            raise FloatingPointError(f"{error} {_after_diverging(folder)}".strip()) from None


class Run:
    """Every rank runs all of this. The first alone writes to the folder, checkpoint shards aside."""

    def __init__(
        self, config: Config, folder: RunFolder, world: World, corpus: Corpus, tasks: TaskSupply, grader: Grader
    ) -> None:
        """Everything that can refuse the run happens here, before the folder is touched."""
        self.folder, self.world, self.corpus, self.tasks, self.grader = folder, world, corpus, tasks, grader
        self.checkpoint = folder.last_sound(world)
        start = self.checkpoint or config.model.source
        architecture = Source.find(start).architecture() if start else config.model.architecture
        resolved: dict[str, Any] = {"precision": world.precision}
        if config.model.source:
            resolved["model"] = ModelConfig(source=config.model.source, **architecture.model_dump())
            _warn_of_ignored_keys(config.model, architecture)
        self.config = config.model_copy(update=resolved)

        self.contents = hash_inputs(self.config, corpus, tasks)
        self.state = RunState(architecture=architecture, stage=config.stages[0])
        if self.checkpoint:
            self.state = read_state(self.checkpoint)
            refuse_changes(self.state.fingerprints, self.config, self.contents, str(folder.path))
        check_layout(config, world.size, architecture)

        self.tokenizer = load_tokenizer(start) if start else corpus.tokenizer or world.on_first(self._new_tokenizer)
        check_vocabulary(architecture, self.tokenizer, start or "model.vocab_size")
        self.splits = corpus.splits(self.tokenizer) if "pretrain" in config.stages else []
        if set(config.stages) - {"pretrain"}:
            self.agent.warn_of_long_prompts(tasks.from_files)
            self.agent.warn_of_long_context(architecture)
        if "warm_start" in config.stages:
            self.warm_start.demonstration(config.seed)
        if "rl" in config.stages:
            rehearsal.rehearse_rl(self.agent, tasks)
        self.monitor = Monitor(self.config, open_reviewer(self.config, world)) if "rl" in config.stages else None
        self.callbacks = {
            name: self._build(each, Callback) for name, each in plugins.load_all(config, "callbacks").items()
        }
        for name in self.callbacks.keys() & self.state.callbacks.keys():
            callbacks.restore_callback(self.callbacks[name], self.state.callbacks[name])

        self.model = empty_model(architecture, world)
        if self.checkpoint:
            load_tensors(self.checkpoint, named_tensors({"model": self.model}))
        elif start:
            Source.find(start).fill(self.model, world)
        else:
            self.model.init_weights(config.seed)

    @cached_property
    def agent(self) -> Agent:
        return Agent(self.config, Chat(self.tokenizer), self.grader, self.world)

    @cached_property
    def warm_start(self) -> WarmStart:
        return WarmStart(self.agent, self.tasks)

    def finish(
        self, started: float, report: bool = True, after_stage: Callable[[StageName], None] | None = None
    ) -> dict[str, Any]:
        state = self.state
        started -= state.seconds
        self.world.on_first(self._prepare_folder)
        with self._logger() as logger:
            for name in self.config.stages:
                begun = name in state.fingerprints
                if not begun or (name == state.stage and state.step < getattr(self.config, name).steps):
                    self._train(name, started, begun, logger)
                if after_stage:
                    after_stage(name)
        summary = self.world.on_first(self._write_summary)
        if report and self.world.is_first:
            write_report(self.folder.path)
        return summary

    def _train(self, name: StageName, started: float, resume: bool, logger: Logger | None) -> None:
        folder, state = self.folder, self.state
        if not resume:
            state.stage, state.step = name, 0
            state.fingerprints[name] = fingerprint(self.config, name, self.contents)
        module = ComposerModule(self.model, self._stage(name), first_step=state.step)
        module.has_listeners = bool(logger or self.callbacks)
        if resume and self.checkpoint:
            callbacks.restore(module, self.checkpoint, state)

        hooks: list[Callback] = [callbacks.Stopwatch(folder, state), callbacks.Validation(folder, state)]
        if name == "rl":
            hooks.append(callbacks.HeldOutScores(folder, state, Evaluator(self.agent, self.tasks.held_out)))
        if self.world.is_first:
            hooks += [callbacks.LowGainWarning(), HackAlarm()]
        hooks += self.callbacks.values()  # before the logs, so that they can add to `outputs["metrics"]`
        if self.world.is_first:
            hooks.append(callbacks.Logs(folder, state))
        fit(module, [*hooks, callbacks.Checkpoints(folder, state, started, self.callbacks)], logger, folder.path)

    def _build(self, plugin: plugins.Loaded, kind: type[T]) -> T:
        if not isinstance(built := plugin(folder=self.folder.path), kind):
            raise plugin.fault(f"gave {built!r:.60}")
        return built

    @contextmanager
    def _logger(self) -> Iterator[Logger | None]:
        if not self.config.logger:
            yield None
            return
        plugin = plugins.load(self.config, "logger")
        try:
            logger = self._build(plugin, Logger)  # type: ignore[type-abstract]
            getattr(logger, "experiment", None)
            logger.log_hyperparams(flatten(self.config.model_dump(mode="json")))
        except TypeError as error:  # Lightning passes unknown arguments on, and they fail at first use
            raise plugin.fault(f"failed: {error}") from error
        try:
            yield logger
        finally:
            if isinstance(logger, WandbLogger):  # Lightning leaves it open, and the next run would join it
                logger.experiment.finish()

    def _stage(self, name: StageName) -> Stage:
        match name:
            case "pretrain":
                return Pretrain(self.config, self.world, self.splits)
            case "warm_start":
                return self.warm_start
            case "rl":
                return RL(self.agent, self.tasks, self.model, self.monitor)

    def _new_tokenizer(self) -> PreTrainedTokenizerBase:
        config = self.config
        if demonstrations.has_toy_script(config):
            texts = chain(self.corpus.training_text(), transcripts(config.seed, self.grader))
        else:
            corpus = self.corpus.training_text() if "pretrain" in config.stages else []
            texts = chain(corpus, demonstrations.transcripts(Agent(config, byte_chat(), self.grader), self.tasks))
        return train_tokenizer(texts, config.model.vocab_size)

    def _prepare_folder(self) -> None:
        folder = self.folder
        if self.checkpoint:
            folder.set_aside_after(self.checkpoint)
            log.info("Resuming from %s", self.checkpoint)
        else:
            folder.save_tokenizer(self.tokenizer)
        folder.roll_back(self.state)
        write_text(folder.config, dump_config(self.config))
        if "rl" not in self.state.fingerprints:
            save_tasks(self.tasks.held_out, folder.held_out)

    def _write_summary(self) -> dict[str, Any]:
        summary = {
            "format": SUMMARY_FORMAT,
            "seconds": self.state.seconds,
            "world_size": self.world.size,
            "pretrain": {"val_loss": None, "train_seconds": None},
            "eval": {"before_rl": None, "after_rl": None},
            "trained_on_eval_tasks": self.tasks.overlaps,
        } | self.state.results
        write_text(self.folder.summary, json.dumps(summary, indent=2) + "\n")
        return summary


def hash_inputs(config: Config, corpus: Corpus, tasks: TaskSupply) -> dict[str, Any]:
    """What stands in a fingerprint for each key that names a file or a plug-in."""
    contents = plugins.versions(config)
    writers = plugins.load_all(config, "feedback.writers").values()
    contents["warm_start.lesson_writers"] = [each.version for each in writers if each.attribute("lessons")]
    if config.pretrain.corpus:
        contents["pretrain.corpus"] = content_hash(corpus.content())
    if path := config.warm_start.demonstrations:
        contents["warm_start.demonstrations"] = content_hash([tidied(text := read_text(path, "episode file"))])
        contents["earlier.warm_start.demonstrations"] = content_hash([text])  # what earlier releases stored
    if config.rl.tasks:
        contents["rl.tasks"] = tasks_hash(tasks.training)
    if config.eval.tasks:
        contents["eval.tasks"] = tasks_hash(tasks.held_out)
    return contents


def _after_diverging(folder: RunFolder) -> str:
    """Resuming would only diverge again, and a stage that has been saved refuses another rate."""
    if not (saved := folder.saved()):
        return ""
    return f"The last checkpoint is kept: to start from its weights, pass model.source={saved[-1]} and a new --out."


def _is_toy(config: Config, tasks: TaskSupply) -> bool:
    """Whether both the tasks and the model are toys."""
    if tasks.from_files or config.generator != "toy":
        return False
    source = config.model.source
    return "rl" not in config.stages or is_harmless(
        Source.find(source).architecture() if source else config.model.architecture
    )


def _warn_of_ignored_keys(asked: ModelConfig, source: Architecture) -> None:
    chosen = asked.model_fields_set | {key for key, value in asked if value != getattr(TOY_MODEL, key)}
    if keys := [key for key, value in source if key in chosen and getattr(asked, key) != value]:
        log.warning("model.source fixes the architecture, so these have no effect: model.%s", ", model.".join(keys))
