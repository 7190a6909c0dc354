# RL from Moonlight, a small relative of Kimi K2, on one node of 8 H100s. It has been planned, but never run.
# It cannot train on one GPU: its weights, gradients and optimizer state alone take about 200 GB.
extends: qwen3-node.yaml # for the settings of RL

model:
  source: moonshotai/Moonlight-16B-A3B-Instruct
  # The source supplies its sizes. They are repeated so that `plan` works offline, with model.source=null.
  vocab_size: 163840
  hidden: 2048
  layers: 27
  dense_layers: 1
  dense_width: 11264
  attention: latent
  heads: 16
  kv_rank: 512
  nope_dim: 128
  rope_dim: 64
  v_dim: 128
  experts: 64
  active_experts: 6
  shared_experts: 2
  expert_width: 1408
  kv_heads: 1 # these three undo Qwen3's
  head_dim: 16
  qk_norm: false

balance: {bias_rate: 0} # keep the routing that pretraining found

parallel:
  ep: 8
  rollouts: 32
