"""The command that runs a study."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from playground.cli.common import Json, Overrides, argument, option, output
from playground.common.errors import InputError, Stopped


def ablate(
    study: Annotated[Path, argument("STUDY", "A study file, such as experiments/ablations/feedback.yaml.")],
    out: Annotated[Path, option("DIR", "The folder for the runs and results. If it holds some, they resume.")],
    overrides: Overrides = None,
    shared: Annotated[
        Path | None, option("DIR", "Where finished stages are kept, for any study to use. Default: OUT/shared.")
    ] = None,
    workers: Annotated[int | None, option("N", "Runs at once. Default: one per GPU, or per core.", min=1)] = None,
    slurm: Annotated[bool, typer.Option("--slurm", help="Run nothing, and write a SLURM array script.")] = False,
    part: Annotated[int | None, option("SEED", "Do this seed's runs, as an array task does, and no results.")] = None,
    as_json: Json = False,
) -> None:
    """Run every arm of a study on every seed.

    seeds=[7] overrides the seeds. Exit status 1 if any run fails.
    """
    if slurm and part is not None:
        raise InputError("--slurm writes a script whose tasks each pass --part. Leave one of the two out.")
    with output(as_json) as show:
        from playground.study.loading import load_study

        loaded = load_study(study, overrides or [])

        from playground.study import runner, tables
        from playground.study.slurm import write_script

        if slurm:
            script = write_script(loaded, out, shared, workers)
            text = f"Submit it: sbatch {script}\nWhen it has ended, run this command without --slurm for the results."
            return show({"script": str(script), "tasks": len(loaded.design.seeds)}, text)
        try:
            if part is None:
                results = runner.ablate(loaded, out, shared=shared, workers=workers)
                show(results, f"{tables.describe(results)}\nResults: {out / 'results.json'}")
            else:
                results = {"seed": part, "failures": runner.run_seed(loaded, part, out, shared, workers)}
                show(results, f"Seed {part}: {len(results['failures'])} of {len(loaded.configs)} runs failed.")
        except (KeyboardInterrupt, Stopped):
            print("Stopped. Run the same command again to resume.", file=sys.stderr)
            raise
    if results["failures"]:
        raise typer.Exit(1)
