"""What the process that forks the workers imports, so that no run has to."""

import gc
import importlib

for name in ("playground.study.workers", "torch._dynamo"):
    importlib.import_module(name)
gc.freeze()  # or each worker's first collection would copy every page
