#!/usr/bin/env bash
# `make conda-check`: build environment.yml in a clone of the last commit, and run the smoke config there.
set -euo pipefail
root=$(cd "$(dirname "$0")/../.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
unset PYTHONPATH

git clone --quiet "$root" "$scratch/clone"
cd "$scratch/clone"
PIP_COMPILE=0 micromamba create --yes --quiet --no-pyc --prefix "$scratch/environment" --file environment.yml
micromamba run --prefix "$scratch/environment" "$scratch/environment/bin/playground" run experiments/smoke.yaml --out runs/smoke
test -s runs/smoke/report.html
echo "Passed: environment.yml."
