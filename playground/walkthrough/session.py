"""What every notebook begins with."""

import atexit
import os
import shutil
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
import torch

from playground.report.drawing import MANY_COLOURS


def set_up() -> bool:
    """Seed torch, and give plots the report's colours. Returns whether PLAYGROUND_SMOKE asks for smoke size."""
    torch.set_num_threads(1)  # these models are too small to gain from more
    torch.manual_seed(0)
    plt.rc("figure", figsize=(9, 3), dpi=90)
    plt.rc("figure.constrained_layout", use=True)
    plt.rc("axes", prop_cycle=f"cycler(color={MANY_COLOURS})", titlesize="medium")
    plt.rc("axes.spines", top=False, right=False)
    plt.rc("legend", frameon=False)
    return os.environ.get("PLAYGROUND_SMOKE", "") not in ("", "0")


def scratch_folder() -> Path:
    """A new folder that lasts as long as the kernel. A run would refuse its old one once a cell has been edited."""
    folder = tempfile.mkdtemp(prefix="playground-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)
