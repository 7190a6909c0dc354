"""What the process that forks the workers imports, so that no run has to."""

import gc
import importlib

from playground import Config
from playground.config import plugins

for name in ("playground.study.workers", "torch._dynamo"):
    importlib.import_module(name)
plugins.built_ins(Config(), "generator")  # a plug-in is imported on first use
gc.freeze()  # or each worker's first collection would copy every page
