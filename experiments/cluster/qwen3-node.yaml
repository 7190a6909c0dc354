# RL from Qwen3-8B on one node of 8 H100s. It has been planned, but never run.
extends: qwen3-gpu.yaml

model:
  source: Qwen/Qwen3-8B
  hidden: 4096
  layers: 36
  dense_layers: 36
  dense_width: 12288
  heads: 32
  tie_embeddings: false

rl: {groups: 32}
agent: {context: 8192, max_turns: 64, max_episode_tokens: 16384}

parallel:
  dense_shard: 8
  rollouts: 8
