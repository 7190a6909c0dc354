"""What the process that forks the workers imports, so that no run has to."""

import gc
import importlib

from playground import Config
from playground.config import plugins

for name in ("playground.study.workers", "torch._dynamo"):
    importlib.import_module(name)
plugins.versions(Config())  # built-in plug-ins are imported on first use
gc.freeze()  # or each worker's first collection would copy every page
