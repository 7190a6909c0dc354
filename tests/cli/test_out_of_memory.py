"""Running out of memory names the keys for what was being done."""

import errno
import re
import resource
import sys

import psutil
import pytest
import torch

from playground import Config, recipe  # noqa: F401 (its libraries must load before the limit)
from playground.common.memory import ANY_PHASE, PHASES, explain_out_of_memory
from playground.config.loading import flatten


@pytest.fixture
def pretraining(tmp_path):
    (tmp_path / "a.txt").write_text("A heron. " * 99)
    return ["run", "stages=[pretrain]", f"pretrain.corpus={tmp_path / 'a.txt'}", "--out", tmp_path / "run"]


@pytest.fixture
def little_memory():
    """A gigabyte more of address space. What asks for more is refused at once, and touches nothing."""
    if sys.platform != "linux":
        pytest.skip("only Linux enforces this limit")
    before = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 2**30, before[1]))
    yield
    resource.setrlimit(resource.RLIMIT_AS, before)


def tensor(*_, **__):
    torch.empty(2**31, dtype=torch.uint8)


def buffer(*_, **__):
    bytearray(2**31)


@pytest.mark.parametrize(
    ("greedy", "allocate", "phase", "key"),
    [
        ("torch.Tensor.backward", tensor, "training", "parallel.recompute"),
        ("torch.Tensor.log_softmax", tensor, "making logits", "parallel.logit_tokens"),
        ("torch._foreach_lerp_", buffer, "keeping the optimizer's state", "parallel.dense_shard"),
    ],
)
def test_a_step_names_its_phase(
    playground, start, pretraining, monkeypatch, little_memory, greedy, allocate, phase, key
):
    monkeypatch.setattr(greedy, allocate)
    status, _, err = playground(*pretraining, f"model.source={start}")
    last = err.splitlines()[-1]
    assert status == 1 and last.startswith(f"Error: out of memory while {phase}") and key in last


@pytest.mark.parametrize(
    ("greedy", "phase", "key"),
    [
        ("torch.distributed.checkpoint.load", "loading", "parallel.dense_shard"),  # and not a damaged checkpoint
        ("playground.model.transformer.Transformer.forward", "sampling", "parallel.rollouts"),
    ],
)
def test_an_evaluation_names_its_phase(playground, start, monkeypatch, little_memory, greedy, phase, key):
    monkeypatch.setattr(greedy, tensor)
    status, _, err = playground("eval", start, "eval.count=1")
    last = err.splitlines()[-1]
    assert status == 1 and f"out of memory while {phase}" in last and "2147483648 bytes" in last and key in last


def test_a_model_that_is_too_large(playground, pretraining, little_memory):
    status, _, err = playground(*pretraining, "model.hidden=2000000")
    assert status == 1 and "model.hidden" in err.splitlines()[-1]


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB. GPU 0 has a total capacity of 79 GiB"),
        RuntimeError("CUDA error: out of memory"),
        RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
        RuntimeError("MPS backend out of memory (MPS allocated: 17.9 GiB, max allowed: 18.1 GiB)."),
        RuntimeError("Invalid buffer size: 64.00 GiB"),
        OSError(errno.ENOMEM, "Cannot allocate memory"),
    ],
)
def test_other_devices_words_for_it(error):
    assert "parallel.micro_batch_tokens" in explain_out_of_memory(error)
    assert explain_out_of_memory(RuntimeError("CUDA error: an illegal memory access was encountered")) is None


def test_every_key_that_is_named_exists():
    cures = " ".join([ANY_PHASE, *(cure for _, cure in PHASES.values())])
    assert set(re.findall(r"\w+\.\w+", cures)) <= flatten(Config().model_dump()).keys()
