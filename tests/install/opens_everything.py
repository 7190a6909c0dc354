"""Run by an installed package's interpreter, in an empty folder. A missing file or dependency makes it fail."""

import pkgutil
import sys
from importlib import import_module
from pathlib import Path

import playground
from playground import load_config, load_study, load_tasks, rollouts, trained_toy
from playground.common.shipped import EXPERIMENTS, PACKAGE, shipped_files
from playground.config import plugins

# Scripts, what only the sandbox loads, and what only Harbor does.
NOT_IMPORTED = ("playground.experiments", "playground.tasks.runners.", "playground.evaluation.harbor")

assert PACKAGE.is_relative_to(sys.prefix) and EXPERIMENTS.parent == PACKAGE, f"{PACKAGE} is not an installed copy"
for module in pkgutil.walk_packages(playground.__path__, "playground."):
    if not module.name.startswith(NOT_IMPORTED):
        import_module(module.name)

configs = []
for file in shipped_files():
    name = Path("experiments") / file.relative_to(EXPERIMENTS)
    if file.suffix == ".jsonl":
        assert load_tasks(file)
    elif file.suffix == ".yaml" and "\narms:" in file.read_text(encoding="utf-8"):
        configs += load_study(name).configs.values()
    elif file.suffix == ".yaml" and file.parent.name != "accelerate":
        configs.append(load_config(name))
for config in configs:
    plugins.versions(config)
    assert not config.rl.tasks or Path(config.rl.tasks).is_file()
assert configs
print(f"Opened {len(configs)} configs and arms, with their plug-ins.")
assert rollouts(trained_toy().after_rl, range(8), temperature=0).where(solved=True)
