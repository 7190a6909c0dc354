"""The command that hands a model to other tools."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from playground.cli.common import Json, output


class Dtype(StrEnum):
    fp32 = "fp32"
    bf16 = "bf16"


def export(
    model: Annotated[
        str, typer.Argument(metavar="MODEL", help="A run folder, a checkpoint, a Hugging Face folder or a hub name.")
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new or empty folder, or an earlier export to replace.")],
    dtype: Annotated[Dtype | None, typer.Option(help="Convert the weights. Default: nothing is rounded.")] = None,
    as_json: Json = False,
) -> None:
    """Write a Hugging Face checkpoint.

    transformers loads it with no remote code.
    """
    with output(as_json) as show:
        import torch

        from playground.runs.export import export_model

        result = export_model(model, out, {None: None, Dtype.fp32: torch.float32, Dtype.bf16: torch.bfloat16}[dtype])
        show(result, "Wrote a {model_type} model of {parameters:,} parameters in {dtype} to {out}.".format(**result))
