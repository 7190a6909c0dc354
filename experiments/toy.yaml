# The whole recipe on a laptop: `make demo`. All but `warm_start.steps` are defaults. See docs/config.md.
seed: 0
stages: [pretrain, warm_start, rl]

model:
  vocab_size: 832
  hidden: 128
  layers: 3 # the first is dense
  heads: 8
  kv_rank: 96
  dense_width: 64
  experts: 8
  active_experts: 2
  expert_width: 16
  tie_embeddings: true

optimizer: {momentum: 0.8, coefficients: polar_express, qk_clip: 100}

pretrain: {steps: 40, lr: 8e-3, sequences: 16, sequence_length: 128}
warm_start: {steps: 1100, lr: 8e-3, episodes: 13, lessons: 0.25}
rl: {steps: 36, lr: 1e-3, groups: 15, group_size: 4}

feedback: {weight: 0.05, writers: [missing_tool, style, communication]}
agent: {context: 200, overflow: summarize}

toy:
  levels: {refactor: 8, api: 2, test_writing: 2, navigation: 3}
  # Planted in the demonstrations, so that RL and feedback have something to cure.
  flaws: {missing_tool: 0.6, careless: 0.35, style: 0.3, false_claim: 0.3}

eval: {count: 300}
