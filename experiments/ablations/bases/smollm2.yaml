# SmolLM2-135M-Instruct on the toy world's shortest task: search for a constant, and report it.
extends: ../../smollm2.yaml
precision: bf16 # on a CPU without AVX-512 BF16 or AMX this is slow, and precision=fp32 is faster

warm_start: {steps: 24, episodes: 3}
agent: {overflow: stop, max_turns: 3, max_turn_tokens: 40}
feedback: {writers: [missing_tool]}

toy:
  levels: {refactor: 0, navigation: 1}
  demonstrated: {refactor: 0, navigation: 1}
  flaws: {careless: 0}
eval: {greedy: false, before_rl: false, baselines: false}
