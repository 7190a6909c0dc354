# Kimi K2.5's text architecture, for 1,024 H100s. It has been planned, but never run, and starts from new weights.
extends: nodes.yaml

model:
  vocab_size: 163840
  hidden: 7168
  layers: 61
  dense_width: 18432
  heads: 64
  q_rank: 1536
  experts: 384
  expert_width: 2048
  yarn: {factor: 64, original_context: 4096}

pretrain: {lr: 2e-4, sequences: 2048, sequence_length: 8192}
warm_start: {episodes: 2048}
rl: {groups: 1024}
agent: {context: 8192}

# Rollouts keep a rank's experts gathered. With Cursor's EP 8 that would take 254 GB, so they are spread wider here.
parallel:
  ep: 128
  expert_shard: 8
  dense_shard: 64
  micro_batch_tokens: 4096
  rollouts: 8
