# The warm start shows refactorings of up to 4 files, and RL begins there. The curriculum then adds files.
extends: toy.yaml

warm_start: {steps: 500}
rl: {steps: 40, groups: 10}
curriculum: {mode: create}

toy:
  levels: {refactor: 4, api: 0, test_writing: 0, navigation: 0}
  demonstrated: {refactor: 4, api: 0, test_writing: 0, navigation: 0}
eval: {count: 100}
