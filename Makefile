PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed
OUT ?= runs/demo
EXECUTE = PATH="$(CURDIR)/$(BIN):$$PATH" jupyter nbconvert --to notebook --execute
VLLM ?= vllm
HUMAN_EVAL ?= ../human-eval
HARBOR_PYTHON ?= $(BIN)/python
STUDIES ?= $(basename $(notdir $(wildcard experiments/ablations/*.yaml)))

.PHONY: setup demo test lint notebooks bench scaling ablations gpu-check engine-check faults learning install-check conda-check
.PHONY: humaneval-check container-check swebench-check notebook-outputs trained-toy

setup: $(READY)

$(READY): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[data,dev,notebooks,wandb]'
	touch $@

demo: $(READY)
	$(BIN)/playground run experiments/toy.yaml --out $(OUT)

# Many tests start Python, so the package is compiled once. A file's tests share slow fixtures, so they share a worker.
test: $(READY)
	$(BIN)/python -m compileall -q playground
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Executed copies go to build/notebooks. PLAYGROUND_SMOKE=1 runs them at smoke size.
notebooks: $(READY)
	$(EXECUTE) --output-dir build/notebooks notebooks/*.ipynb

# Stores the outputs in the notebooks themselves.
notebook-outputs: $(READY)
	@test ! -e runs/demo || { echo "Move runs/demo aside first, so that the outputs are the shipped toy's."; exit 2; }
	PLAYGROUND_SMOKE= $(EXECUTE) --inplace --coalesce-streams --ClearMetadataPreprocessor.enabled=True notebooks/*.ipynb

# Trains the demo anew at the last commit, and puts it into the package.
trained-toy: COMMAND = playground run experiments/toy.yaml --out build/demo
trained-toy: $(READY)
	@git diff --quiet HEAD || { echo "Commit your changes first, since the toy records its commit."; exit 2; }
	rm -rf build/demo
	commit=$$(git rev-parse HEAD) && $(BIN)/$(COMMAND) && \
	  $(BIN)/python -m playground.toy.trained.renew build/demo --commit $$commit --command '$(COMMAND)'

bench: $(READY)
	$(BIN)/python experiments/benchmarks

scaling: $(READY)
	$(BIN)/python experiments/benchmarks/scaling.py

# STUDIES=muon runs one, and ARGS='--workers 1' goes to each. A study with failed runs is published, and shows them.
ablations: $(READY)
	@status=0; for name in $(STUDIES); do \
	  out=runs/ablations/$$name; rm -f $$out/results.json; \
	  $(BIN)/playground ablate experiments/ablations/$$name.yaml $(ARGS) --out $$out --shared runs/ablations/shared \
	    || status=$$?; \
	  [ $$status -lt 128 ] || exit $$status; \
	  if [ -f $$out/results.json ]; then \
	    mkdir -p experiments/results/$$name && cp $$out/results.json $$out/*.png experiments/results/$$name/; \
	  fi; \
	done; \
	$(BIN)/python -m playground.study.document && exit $$status

faults: $(READY)
	$(BIN)/python tests/runs/kills.py

# vLLM has an environment of its own: VLLM=path/to/vllm.
engine-check: $(READY)
	$(BIN)/python tests/agent/vllm/engine_check.py $(VLLM)

# HUMAN_EVAL is a checkout of github.com/openai/human-eval, whose checker grades the same replies.
humaneval-check: $(READY)
	$(BIN)/python tests/evaluation/humaneval_check.py $(HUMAN_EVAL)

# These two need Harbor, and so Python 3.12: HARBOR_PYTHON is one with `pip install '.[harbor]'`. See docs/containers.md.
container-check:
	$(HARBOR_PYTHON) tests/agent/harbor/container_check.py $(ARGS)

swebench-check:
	$(HARBOR_PYTHON) tests/agent/harbor/swebench_check.py $(ARGS)

learning: $(READY)
	$(BIN)/playground ablate experiments/learning.yaml --out runs/learning

# These two install the last commit into a new environment, so they need no .venv.
install-check:
	PYTHON=$(PYTHON) tests/install/pip.sh

conda-check:
	tests/install/conda.sh

# It builds no .venv, since a GPU machine may have no network. docs/gpu.md has the ARGS.
gpu-check:
	$(if $(wildcard $(READY)),$(BIN)/python,$(PYTHON)) experiments/gpu_check $(ARGS)
