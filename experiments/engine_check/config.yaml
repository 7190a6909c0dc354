# What `make engine-check` trains: an MLA mixture of experts, on a task that takes many turns and a note, with hints.
extends: ../examples/corridor.yaml
precision: fp32

# Heads of 16 + 16 and experts of 32 are the smallest that vLLM's CPU kernels take.
model: {nope_dim: 16, rope_dim: 16, expert_width: 32}
warm_start: {steps: 200, episodes: 12, lessons: 0.25}
rl: {steps: 12, groups: 6, group_size: 4, temperature: 0.9}
feedback: {weight: 0.05, writers: [hints.py:lost_code]}
eval: {count: 80, greedy: false, baselines: false}
