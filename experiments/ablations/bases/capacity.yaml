# Pretraining on a random text, which can only be learned by heart. The model is so small that it soon fills up.
generator: capacity_text.py:by_heart(letters=3000)
stages: [pretrain]

model:
  vocab_size: 262 # bytes, so a letter is a token
  tie_embeddings: false
  hidden: 16
  layers: 1
  dense_layers: 0
  attention: grouped
  heads: 2
  kv_heads: 2
  head_dim: 8
  rope_theta: 10
  experts: 16
  expert_width: 16

pretrain: {steps: 300, lr: 8e-2, sequences: 32, sequence_length: 32, decay: 0.8, val_fraction: 0.5}
optimizer: {weight_decay: 0, qk_clip: null}
checkpoint: {every: 0}
