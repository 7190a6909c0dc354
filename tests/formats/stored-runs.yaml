# The config of the run folders beside this file, which every release must open. Never write them again.
#   playground run tests/formats/stored-runs.yaml --out tests/formats/NAME
# `first-run` is from commit 130118b, before checksums. `checksummed-run` adds stages=[pretrain] checkpoint.keep=1.
# `task-file-run` is from 0ed9552. It adds stages=[pretrain,warm_start] warm_start.steps=3 checkpoint.keep=3, and its
# tasks.jsonl as rl.tasks. Its path was made relative, and its summary and last checkpoint were removed.
# So were all reports and lock files.
precision: fp32
model:
  {vocab_size: 300, hidden: 4, layers: 1, dense_layers: 0, heads: 1, kv_rank: 4, experts: 4, expert_width: 4}
pretrain: {steps: 2, sequences: 2, sequence_length: 32, val_tokens: 256}
warm_start: {steps: 2, episodes: 2}
rl: {steps: 2, groups: 2, group_size: 2, kl_weight: 0.01}
curriculum: {mode: select}
agent: {context: 400, max_episode_tokens: 6}
eval: {count: 2}
checkpoint: {every: 1, keep: 2}
