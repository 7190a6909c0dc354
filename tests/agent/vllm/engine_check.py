"""`make engine-check`: RL through a real vLLM server, on one rank and on two. Its argument is the `vllm` to run."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx2
import pandas as pd

from playground import load_config, load_episodes, load_metrics
from playground.parallel.launch import free_port, launch
from playground.runs.blank import prepare_server

HERE = Path(__file__).resolve().parent
CONFIG = HERE.parents[2] / "experiments/engine_check/config.yaml"
LAYOUTS = {1: [], 2: ["parallel.dense_shard=2", "parallel.ep=2"]}
# Little memory, and blocks that are short enough for these contexts to use the prefix cache.
SMALL = ["--kv-cache-memory-bytes", "200000000", "--gpu-memory-utilization", "0.1", "--block-size", "32"]
LARGEST_GAP, START_SECONDS = 1e-3, 1200


@contextmanager
def serving(vllm, out):
    """Starts the server as users are told to. Yields a function that waits for it, and gives its URL."""
    environment, (_, *arguments) = prepare_server(load_config(CONFIG), out / "blank")
    port = free_port()
    url, command = f"http://127.0.0.1:{port}", [vllm, *arguments, "--port", str(port), *SMALL]

    def wait():
        deadline = time.monotonic() + START_SECONDS
        while server.poll() is None and time.monotonic() < deadline:
            with suppress(httpx2.HTTPError):
                httpx2.get(f"{url}/health", trust_env=False).raise_for_status()
                return url
            time.sleep(1)
        sys.exit(f"The server did not start. Its log is {log.name}.")

    with (out / "server.log").open("w") as log:
        server = subprocess.Popen(command, env=os.environ | environment, stdout=log, stderr=log)
        try:
            yield wait
        finally:
            server.terminate()
            server.wait()


def train(url, ranks, out):
    """RL from the shared warm start, and its figures."""
    overrides = ["stages=[rl]", f"model.source={out / 'warm'}", f"rl.engine=vllm(url='{url}')", *LAYOUTS[ranks]]
    scores = launch(load_config(CONFIG, overrides), folder := out / f"ranks-{ranks}", ranks)["eval"]
    metrics = load_metrics(folder).query("stage == 'rl'")
    return {
        "success_before": scores["before_rl"]["success"],
        "success_after": scores["after_rl"]["success"],
        "engine_gap": metrics["engine_gap"].max(skipna=False),
        "logprob_gap": metrics["logprob_gap"].max(skipna=False),
        "hinted_tokens": metrics["hinted_tokens"].sum(),
        "notes": sum(len(episode.notes) for episode in load_episodes(folder) if episode.step),
    }


def main(name="vllm"):
    vllm = shutil.which(name) or sys.exit(f"{name} was not found. Run `make engine-check VLLM=path/to/vllm`.")
    out = Path(tempfile.mkdtemp(prefix="engine-check-"))
    print(f"The runs and the server's log go to {out}.", flush=True)
    with serving(vllm, out) as wait:
        os.environ |= {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"}  # any GPU is the server's
        launch(load_config(CONFIG, ["stages=[warm_start]"]), out / "warm", 1)
        url = wait()
        tests = [sys.executable, "-m", "pytest", "-q", "--exitfirst", "--tb=short", HERE / "test_contract.py"]
        if subprocess.run(tests, env=os.environ | {"PLAYGROUND_VLLM_URL": url}).returncode:
            sys.exit("The server does not answer as the stand-in does.")
        runs = pd.DataFrame({ranks: train(url, ranks, out) for ranks in LAYOUTS}).T.rename_axis("ranks")

    print(runs.to_string(float_format="{:.4g}".format))
    checks = {
        "Held-out success rises": runs["success_after"] > runs["success_before"],
        f"Log-probabilities agree within {LARGEST_GAP:g}": runs[["engine_gap", "logprob_gap"]] < LARGEST_GAP,
        "Hints and notes were trained on": runs[["hinted_tokens", "notes"]] > 0,
    }
    failed = [claim for claim, holds in checks.items() if not holds.all(axis=None)]
    for claim in checks:
        print(f"{claim}: {'NO' if claim in failed else 'yes'}")
    sys.exit(bool(failed))


if __name__ == "__main__":
    main(*sys.argv[1:])
