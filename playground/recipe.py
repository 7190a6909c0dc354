"""The recipe: check the inputs, then run the stages in order, going on from the last checkpoint if there is one."""

import json
import logging
import time
from collections.abc import Sequence
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

from transformers import PreTrainedTokenizerBase

from playground import callbacks
from playground.agent.chat import Chat
from playground.agent.rollout import Agent, open_grader
from playground.agent.tokenizer import train_tokenizer
from playground.config import Config, dump_config, load_config
from playground.config.schema import ModelConfig, StageName
from playground.evaluate import Evaluator, Scores
from playground.factory.supply import TaskSupply
from playground.factory.toy import is_genuine
from playground.factory.toy.text import transcripts
from playground.files import write_text
from playground.model.architecture import Architecture
from playground.model.transformer import Transformer
from playground.module import ComposerModule
from playground.parallel import World
from playground.report import write_report
from playground.runs.checkpoint import RunState, load_tensors, read_state
from playground.runs.fingerprint import content_hash, fingerprint, refuse_changes
from playground.runs.folder import RunFolder
from playground.runs.models import Source, check_vocabulary, load_model, load_tokenizer
from playground.stages.corpus import Corpus
from playground.stages.pretrain import Pretrain
from playground.stages.rl import RL
from playground.stages.stage import Stage
from playground.stages.warm_start import WarmStart
from playground.tasks import Grader, load_tasks, save_tasks
from playground.trainer import fit

log = logging.getLogger(__name__)

SUMMARY_FORMAT = 1


def run(config: Config, out: str | Path) -> dict[str, Any]:
    """Run `config` in the folder `out`, or resume it there. Returns what it writes to `summary.json`."""
    started = time.monotonic()
    world, corpus, tasks = World.launched(config), Corpus.of(config), TaskSupply(config)
    folder = RunFolder(out)
    with open_grader(config, trusted=not tasks.from_files) as grader:
        grader.check(tasks.from_files)
        with folder.claimed():
            return Run(config, folder, world, corpus, tasks, grader).finish(started)


class Run:
    def __init__(
        self, config: Config, folder: RunFolder, world: World, corpus: Corpus, tasks: TaskSupply, grader: Grader
    ) -> None:
        """Everything that can refuse the run happens here, before the folder is touched."""
        self.folder, self.world, self.corpus, self.tasks, self.grader = folder, world, corpus, tasks, grader
        self.checkpoint = next(reversed(folder.saved()), None)
        self.model, self.tokenizer = self._starting_point(config)
        architecture = Architecture.model_validate(self.model.architecture.model_dump(exclude={"source"}))
        resolved: dict[str, Any] = {"precision": world.precision}
        if config.model.source:
            resolved["model"] = ModelConfig(source=config.model.source, **architecture.model_dump())
        self.config = config.model_copy(update=resolved)

        self.contents = self._hash_inputs()
        self.state = RunState(architecture=architecture, stage=config.stages[0])
        if self.checkpoint:
            self.state = read_state(self.checkpoint)
            refuse_changes(self.state.fingerprints, self.config, self.contents, str(folder.path))
        if set(config.stages) - {"pretrain"}:
            self.agent.warn_of_long_prompts(tasks.from_files)

    @cached_property
    def agent(self) -> Agent:
        return Agent(self.config, Chat(self.tokenizer), self.grader)

    def finish(self, started: float) -> dict[str, Any]:
        folder, state = self.folder, self.state
        started -= state.seconds
        folder.roll_back(state)
        write_text(folder.config, dump_config(self.config))
        if self.checkpoint:
            log.info("Resuming from %s", self.checkpoint)
        else:
            self.tokenizer.save_pretrained(folder.tokenizer)
        if "rl" not in state.fingerprints:
            save_tasks(self.tasks.held_out, folder.held_out)

        for name in self.config.stages:
            begun = name in state.fingerprints
            if not begun or (name == state.stage and state.step < getattr(self.config, name).steps):
                self._train(name, started, resume=begun)

        summary = {
            "format": SUMMARY_FORMAT,
            "seconds": state.seconds,
            "world_size": self.world.size,
            "pretrain": {"val_loss": None, "train_seconds": None},
            "eval": {"before_rl": None, "after_rl": None},
            "trained_on_eval_tasks": self.tasks.overlaps,
        } | state.results
        write_text(folder.summary, json.dumps(summary, indent=2) + "\n")
        write_report(folder.path)
        return summary

    def _train(self, name: StageName, started: float, resume: bool) -> None:
        folder, state = self.folder, self.state
        for outdated in (folder.summary, folder.report):  # left by an earlier run of fewer stages
            outdated.unlink(missing_ok=True)
        if not resume:
            state.stage, state.step = name, 0
            state.fingerprints[name] = fingerprint(self.config, name, self.contents)
        self.model.to(self.world.device)
        module = ComposerModule(self.model, self._stage(name), first_step=state.step)
        if resume and self.checkpoint:
            load_tensors(self.checkpoint, callbacks.training_tensors(module))

        hooks = [callbacks.Stopwatch(folder, state), callbacks.Validation(folder, state)]
        if name == "rl":
            hooks.append(callbacks.HeldOutScores(folder, state, Evaluator(self.agent, self.tasks.held_out, self.world)))
        fit(module, [*hooks, callbacks.Logs(folder, state), callbacks.Checkpoints(folder, state, started)])

    def _stage(self, name: StageName) -> Stage:
        match name:
            case "pretrain":
                return Pretrain(self.config, self.world, self.corpus, self.tokenizer)
            case "warm_start":
                return WarmStart(self.agent, self.world)
            case "rl":
                return RL(self.agent, self.world, self.tasks, self.model)

    def _starting_point(self, config: Config) -> tuple[Transformer, PreTrainedTokenizerBase]:
        """The last checkpoint, else `model.source`, else new weights and a tokenizer built from the training text."""
        if source := self.checkpoint or config.model.source:
            model, tokenizer = load_model(source), load_tokenizer(source)
            check_vocabulary(model, tokenizer, source)
            return model, tokenizer
        texts = chain(self.corpus.train, transcripts(config.seed, self.grader))
        tokenizer = train_tokenizer(texts, config.model.vocab_size)
        model = Transformer(config.model)
        model.init_weights(config.seed)
        return model, tokenizer

    def _hash_inputs(self) -> dict[str, str]:
        texts = {
            "pretrain.corpus": self.config.pretrain.corpus and self.corpus.train + self.corpus.validation,
            "rl.tasks": self.config.rl.tasks and [task.model_dump_json() + task.digest for task in self.tasks.training],
            "eval.tasks": self.config.eval.tasks
            and [task.model_dump_json() + task.digest for task in self.tasks.held_out],
        }
        return {key: content_hash(text) for key, text in texts.items() if isinstance(text, list)}


def evaluate_model(model: str | Path, overrides: Sequence[str] = ()) -> Scores:
    """Score a MODEL on held-out tasks. Its run folder supplies the config and the tasks, and overrides go on top."""
    run = Source.find(model).run
    # Consent to run code without isolation has to come from this user, not from a folder.
    stored = load_config(run.config if run else None, ["sandbox.allow_unisolated=false", "precision=auto"])
    config = load_config(run.config if run else None, ["sandbox.allow_unisolated=false", "precision=auto", *overrides])
    same_tasks = all(getattr(config, section) == getattr(stored, section) for section in ("eval", "toy"))
    if run and same_tasks and config.rl.tasks == stored.rl.tasks:
        tasks = load_tasks(run.held_out) if run.held_out.stat().st_size else []
    else:
        tasks = load_tasks(config.eval.tasks) if config.eval.tasks else TaskSupply(config).held_out

    world, transformer, tokenizer = World.launched(config), load_model(model), load_tokenizer(model)
    check_vocabulary(transformer, tokenizer, model)
    with open_grader(config, trusted=all(map(is_genuine, tasks))) as grader:
        grader.check(tasks)
        agent = Agent(config, Chat(tokenizer), grader)
        agent.warn_of_long_prompts(tasks)
        return Evaluator(agent, tasks, world).evaluate(transformer.to(world.device)).scores()
