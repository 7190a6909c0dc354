# Every stage and every mechanism, in seconds. It shows that the code runs, and learns too little to solve tasks.
extends: toy.yaml
precision: fp32

model:
  hidden: 64
  layers: 2
  heads: 4
  q_rank: 32
  kv_rank: 32
  experts: 8
  yarn: {factor: 2, original_context: 64}

optimizer: {qk_clip: 5} # low enough to act

pretrain: {steps: 8, sequences: 8, sequence_length: 64, val_tokens: 2048}
warm_start: {steps: 100, episodes: 8, lr: 1e-2}
rl: {steps: 3, groups: 8, group_size: 2, kl_weight: 0.01}
feedback: {teacher_rate: 0.01}

agent: {context: 112, max_turns: 8, max_episode_tokens: 96}
toy:
  levels: {refactor: 4, api: 1, test_writing: 1, navigation: 2}
  demonstrated: {refactor: 4, api: 1, test_writing: 1, navigation: 2}
eval: {count: 16, every: 2}
checkpoint: {every: 50}
