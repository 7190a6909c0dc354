"""Commands that make a run, or prepare for one."""

import math
from pathlib import Path
from typing import Annotated

import typer

from playground.cli.common import Json, Overrides, output, table
from playground.common.errors import InputError


def run(
    out: Annotated[Path, typer.Option(metavar="DIR", help="The run folder. If it holds a run, that run resumes.")],
    arguments: Annotated[
        list[str] | None,
        typer.Argument(metavar="[CONFIG] KEY=VALUE", help="A config file, and overrides. Default: the toy recipe."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Pretrain, warm-start and run RL."""
    from playground.config import load_config

    overrides = list(arguments or [])
    has_config = overrides and ("=" not in overrides[0] or overrides[0].endswith((".yaml", ".yml")))
    config = load_config(overrides.pop(0) if has_config else None, overrides)
    with output(as_json) as show:
        from playground import recipe

        summary = recipe.run(config, out)
        lines = [] if (loss := summary["pretrain"]["val_loss"]) is None else [f"Validation loss: {loss:.3f}"]
        if summary["eval"]["after_rl"]:
            columns = {"before RL": summary["eval"]["before_rl"], "after RL": summary["eval"]["after_rl"]}
            lines.append(table({when: scores for when, scores in columns.items() if scores}))
        show(summary, "\n".join([*lines, f"Done in {summary['seconds']:.0f} s. Report: {out / 'report.html'}"]))


def experiments(
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new or empty folder. The docs call it experiments.")],
    as_json: Json = False,
) -> None:
    """Copy out the shipped configs, studies and examples."""
    with output(as_json) as show:
        from playground.common.shipped import copy_experiments

        files = copy_experiments(out)
        show({"files": len(files), "out": str(out)}, f"Wrote {len(files)} files to {out}.")


def report(folder: Annotated[Path, typer.Argument(metavar="DIR", help="A run folder.")], as_json: Json = False) -> None:
    """Write a run's HTML report again."""
    with output(as_json) as show:
        from playground.report import write_report

        path = write_report(folder)
        show({"report": str(path)}, f"Report: {path}")


def tokenize(
    sources: Annotated[
        list[str],
        typer.Argument(metavar="SOURCE", help="Text, .jsonl or .parquet files, folders, or hf:NAME[:CONFIG]."),
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new folder for the shards and their tokenizer.")],
    tokenizer: Annotated[
        str | None, typer.Option(metavar="MODEL", help="Use the tokenizer of this MODEL, or of these shards.")
    ] = None,
    vocab_size: Annotated[
        int, typer.Option(metavar="N", min=0, help="Otherwise, train one this large. 0 suits the toy model.")
    ] = 0,
    field: Annotated[str, typer.Option(metavar="NAME", help="The column that holds the text.")] = "text",
    as_json: Json = False,
) -> None:
    """Turn a corpus into token shards, for pretrain.corpus."""
    with output(as_json) as show:
        from playground import Config, load_tokenizer
        from playground.agent.chat.tokenizer import SMALLEST_VOCABULARY
        from playground.data.corpus import shards

        if not tokenizer and 0 < vocab_size < SMALLEST_VOCABULARY:
            raise InputError(f"--vocab-size: the bytes and special tokens alone need {SMALLEST_VOCABULARY}. Raise it.")
        chosen = load_tokenizer(tokenizer) if tokenizer else vocab_size or Config().model.vocab_size
        counts = shards.tokenize(sources, out, chosen, field).tokens
        result = {"tokens": sum(counts), "shards": len(counts), "out": str(out)}
        show(result, f"Wrote {sum(counts):,} tokens to {out}.")


def plan(
    config: Annotated[Path, typer.Argument(metavar="CONFIG", help="A config file.")],
    gpus: Annotated[int, typer.Option(metavar="N", min=1, help="How many GPUs to plan for.")],
    overrides: Overrides = None,
    gpu_gb: Annotated[float, typer.Option(metavar="GB", help="The memory of each, in units of 10⁹ bytes.")] = 80.0,
    as_json: Json = False,
) -> None:
    """Show meshes, memory and traffic, without the hardware."""
    from playground.config import load_config

    if not 0 < gpu_gb < math.inf:
        raise InputError(f"--gpu-gb {gpu_gb:g}: give the memory of one GPU, such as 80.")
    loaded = load_config(config, overrides or [])
    with output(as_json) as show:
        from playground.parallel import planner

        architecture = loaded.model.architecture
        if loaded.model.source:
            from playground.runs.models import Source

            architecture = Source.find(loaded.model.source).architecture()
        result = planner.plan(loaded, architecture, gpus, gpu_gb)
        show(result, planner.describe(result))
