"""Commands that make a run, prepare for one or review one."""

import gc
import math
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from playground.cli.common import Json, Overrides, argument, option, output, table
from playground.common.errors import InputError

SHOWN = 5  # flags of each rule


def run(
    out: Annotated[Path | None, option("DIR", "The run folder. If it holds a run, that run resumes.")] = None,
    arguments: Annotated[
        list[str] | None, argument("[CONFIG] KEY=VALUE", "A config file, and overrides. Default: the toy recipe.")
    ] = None,
    as_json: Json = False,
    check: Annotated[bool, typer.Option("--check", help="Do every check, but train and write nothing.")] = False,
    gpus: Annotated[int | None, option("N", "With --check: for a launch on N GPUs, from one process.", min=1)] = None,
) -> None:
    """Pretrain, warm-start and run RL."""
    from playground.config import load_config

    if not (out or check):
        raise InputError("Missing option '--out'. Name the run folder, as in --out runs/demo.")
    if gpus and not check:
        raise InputError("--gpus goes with --check. To train on several GPUs, start the run with `accelerate launch`.")
    overrides = list(arguments or [])
    has_config = overrides and ("=" not in overrides[0] or overrides[0].endswith((".yaml", ".yml")))
    config = load_config(overrides.pop(0) if has_config else None, overrides)
    with output(as_json) as show:
        if check or not out:
            from playground.train import rehearsal

            found = rehearsal.check_run(config, out, gpus)
            show(found, rehearsal.describe(found))
            return
        with _collector_paused():
            from playground import recipe

        summary = recipe.run(config, out)
        titles = {"pretrain": "Validation loss", "warm_start": "Validation loss after the warm start"}
        losses = {title: summary.get(stage, {}).get("val_loss") for stage, title in titles.items()}
        lines = [f"{title}: {loss:.3f}" for title, loss in losses.items() if loss is not None]
        if summary["eval"]["after_rl"]:
            columns = {"before RL": summary["eval"]["before_rl"], "after RL": summary["eval"]["after_rl"]}
            lines.append(table({when: scores for when, scores in columns.items() if scores}))
        show(summary, "\n".join([*lines, f"Done in {summary['seconds']:.0f} s. Report: {out / 'report.html'}"]))


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Importing torch and Lightning makes a million lasting objects, which the collector would walk again and again."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def experiments(
    out: Annotated[Path, option("DIR", "A new or empty folder. The docs call it experiments.")],
    as_json: Json = False,
) -> None:
    """Copy out the shipped configs, studies and examples."""
    with output(as_json) as show:
        from playground.common.shipped import copy_experiments

        files = copy_experiments(out)
        show({"files": len(files), "out": str(out)}, f"Wrote {len(files)} files to {out}.")


def report(folder: Annotated[Path, argument("DIR", "A run folder.")], as_json: Json = False) -> None:
    """Write a run's HTML report and its episode browser again."""
    with output(as_json) as show:
        from playground.report import write_report

        path = write_report(folder)
        show({"report": str(path)}, f"Report: {path}")


def tokenize(
    sources: Annotated[list[str], argument("SOURCE", "Files of text or of rows, folders, or hf:NAME[:CONFIG].")],
    out: Annotated[Path, option("DIR", "A new folder for the shards and their tokenizer.")],
    tokenizer: Annotated[str | None, option("MODEL", "Use the tokenizer of this MODEL, or of these shards.")] = None,
    vocab_size: Annotated[int, option("N", "Otherwise, train one this large. 0 suits the toy model.", min=0)] = 0,
    field: Annotated[str, option("NAME", "The column that holds the text.")] = "text",
    as_json: Json = False,
    raw: Annotated[bool, typer.Option("--raw", help="Read all but .jsonl and .parquet as plain text.")] = False,
) -> None:
    """Turn a corpus into token shards, for pretrain.corpus."""
    with output(as_json) as show:
        from playground import Config, load_tokenizer
        from playground.agent.chat.tokenizer import SMALLEST_VOCABULARY
        from playground.data.corpus import shards

        if not tokenizer and 0 < vocab_size < SMALLEST_VOCABULARY:
            raise InputError(f"--vocab-size: the bytes and special tokens alone need {SMALLEST_VOCABULARY}. Raise it.")
        chosen = load_tokenizer(tokenizer) if tokenizer else vocab_size or Config().model.vocab_size
        counts = shards.tokenize(sources, out, chosen, field, raw=raw).tokens
        result = {"tokens": sum(counts), "shards": len(counts), "out": str(out)}
        show(result, f"Wrote {sum(counts):,} tokens to {out}.")


def plan(
    config: Annotated[Path, argument("CONFIG", "A config file.")],
    gpus: Annotated[int, option("N", "How many GPUs to plan for.", min=1)],
    overrides: Overrides = None,
    gpu_gb: Annotated[float, option("GB", "The memory of each, in units of 10⁹ bytes.")] = 80.0,
    as_json: Json = False,
    server_gpus: Annotated[int, option("N", "How many of them run vLLM, and do not train.", min=0)] = 0,
    server_tp: Annotated[int, option("N", "The GPUs of each vLLM server.", min=1)] = 1,
    mfu: Annotated[
        float | None, option("SHARE", "The share of a GPU's peak that training reaches. Default: 0.3.")
    ] = None,
    gpu_tflops: Annotated[float | None, option("TFLOPS", "That peak. Default: an H100's.")] = None,
) -> None:
    """Show meshes, memory and GPU-hours, without the hardware."""
    from playground.config import load_config

    if not 0 < gpu_gb < math.inf:
        raise InputError(f"--gpu-gb {gpu_gb:g}: give the memory of one GPU, such as 80.")
    if mfu is not None and not 0 < mfu <= 1:
        raise InputError(f"--mfu {mfu:g}: give a share above 0 and up to 1, such as 0.3 for 30%.")
    if gpu_tflops is not None and not 0 < gpu_tflops < math.inf:
        raise InputError(f"--gpu-tflops {gpu_tflops:g}: give the peak of one GPU, such as 312 for an A100 in bf16.")
    loaded = load_config(config, overrides or [])
    with output(as_json) as show:
        from playground.parallel import planner
        from playground.runs.architecture import run_architecture

        teacher = None
        if loaded.feedback.teacher and "rl" in loaded.stages:
            from playground.runs.models import Source
            from playground.train.teaching.source import teacher_architecture

            teacher = teacher_architecture(Source.find(loaded.feedback.teacher), loaded)
        hardware = gpus, gpu_gb, server_gpus, server_tp, mfu or planner.MFU, gpu_tflops
        result = planner.plan(loaded, run_architecture(loaded), *hardware, teacher=teacher)
        show(result, planner.describe(result))


def monitor(
    folder: Annotated[Path, argument("DIR", "A run folder, or a file of episodes.")],
    overrides: Overrides = None,
    reviewer: Annotated[str | None, option("MODEL", "Reads the episodes that the rules let pass.")] = None,
    source: Annotated[str, option("GLOB", "Which files of rollouts/, such as 'after_rl-*'.")] = "*",
    as_json: Json = False,
) -> None:
    """Review a run's episodes for reward hacks."""
    from playground.config import load_config

    config = load_config(None, [*(overrides or []), {"monitor.reviewer": reviewer} if reviewer else {}])
    with output(as_json) as show:
        from playground.monitor import open_reviewer, review_run
        from playground.monitor.stored import episode_files

        episode_files(folder, source)  # a wrong path should show before a model loads
        result = review_run(folder, source, open_reviewer(config)).to_json()
        show(result, describe(result))


def describe(result: dict[str, Any]) -> str:
    lines, seen = [], Counter[str]()
    for flag in result["flags"]:
        seen[flag["rule"]] += 1
        if seen[flag["rule"]] <= SHOWN:  # quoted, so that a model's text cannot pose as a line of ours
            lines.append("{source}, line {line}, task {task_id!r}, turn {turn}: {rule}".format(**flag))
            lines.append("    {evidence!r}  {reason!r}".format(**flag))
    if max(seen.values(), default=0) > SHOWN:
        lines.append(f"These are the first {SHOWN} flags of each rule. --json lists them all.")
    rules = ", ".join(f"{rule} {count:,}" for rule, count in result["rules"].items())
    lines.append(f"Flagged {result['flagged']:,} of {result['episodes']:,} episodes{': ' if rules else ''}{rules}.")
    return "\n".join(lines)
