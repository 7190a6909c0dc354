seed: 0
stages:
- pretrain
- warm_start
- rl
precision: fp32
compile: false
environment: coding
generator: toy
callbacks: []
logger: null
model:
  vocab_size: 832
  hidden: 128
  layers: 3
  dense_layers: 1
  later_dense_layers: []
  dense_width: 64
  attention: latent
  heads: 8
  q_rank: null
  kv_rank: 96
  nope_dim: 16
  rope_dim: 8
  v_dim: 16
  kv_heads: 1
  head_dim: 16
  qk_norm: false
  experts: 8
  active_experts: 2
  shared_experts: 1
  expert_width: 16
  router: sigmoid
  expert_groups: 1
  active_groups: 1
  routed_scale: 1.414
  normalize_routes: true
  rope_theta: 100.0
  rope_interleave: true
  yarn: null
  llama3: null
  max_positions: null
  attention_scale: null
  embedding_scale: 1.0
  residual_scale: 1.0
  logit_divisor: 1.0
  norm_eps: 1.0e-05
  tie_embeddings: true
  init_std: 0.07
  draft_layers: 0
  parts:
    router: null
    attention: null
    mlp: null
  source: null
optimizer:
  algorithm: muon
  momentum: 0.8
  weight_decay: 0.1
  coefficients: polar_express
  newton_schulz_steps: 5
  per_head: true
  per_expert: true
  max_grad_norm: 1.0
  qk_clip: 100.0
balance:
  bias_rate: 0.001
  loss_weight: 0.0001
draft:
  weight: 0.1
  depth: 1
  in_rl: true
  alone: false
pretrain:
  steps: 40
  lr: 0.008
  warmup: 0.05
  decay: 0.5
  losses:
  - next_token_loss
  corpus: null
  sequences: 16
  sequence_length: 128
  val_fraction: 0.1
  val_tokens: 1048576
  val_every: 0
warm_start:
  steps: 1100
  lr: 0.008
  warmup: 0.05
  decay: 0.7
  losses:
  - next_token_loss
  demonstrations: null
  val_fraction: 0.05
  from_generator: false
  episodes: 13
  lessons: 0.25
rl:
  steps: 36
  lr: 0.001
  warmup: 0.05
  decay: 0.8
  losses:
  - policy_loss
  tasks: null
  engine: builtin
  staleness: 0
  updates: 1
  correction: truncate
  max_ratio: 2.0
  advantage: mean
  groups: 15
  group_size: 4
  temperature: 1.0
  clip_low: 0.2
  clip_high: 0.28
  kl_weight: 0.0
  router_replay: true
  drop_uniform_groups: false
  refill_rounds: 2
  mask_overlong: false
  train_notes: true
reward:
  terms:
  - outcome
  - length
  tests: 0.3
  lint: 0.1
  goal: 1.0
  length: 0.001
  length_k: 0.02
  length_q: 0.5
  tool_output: 0.25
feedback:
  weight: 0.05
  writers:
  - missing_tool
  - style
  - communication
  top_k: 16
  teacher_rate: 0.0
  teacher: null
  parts:
    router: null
    attention: null
    mlp: null
  forward_kl: 0.0
  diagnosed_tokens: 16384
curriculum:
  mode: "off"
  mastered: 0.75
  memory: 24
  floor: 0.1
  levels: 1
  rl_levels: null
  eval_levels: []
  hardest: 100
  combine: deletions
agent:
  tools: []
  system: null
  describe_tools: true
  context: 200
  overflow: summarize
  summarize_at: 0.8
  note_request: null
  note_preamble: null
  max_turns: 20
  max_turn_tokens: 72
  max_episode_tokens: 256
  draft_tokens: 0
toy:
  levels:
    refactor: 8
    api: 2
    test_writing: 2
    navigation: 3
  demonstrated:
    refactor: 8
    api: 2
    test_writing: 2
    navigation: 3
  flaws:
    missing_tool: 0.6
    careless: 0.35
    style: 0.3
    false_claim: 0.3
monitor:
  action: report
  reviewer: null
  reviewer_context: 8192
  naive_grader: false
eval:
  tasks: null
  count: 300
  every: 0
  samples: 1
  temperature: 1.0
  top_p: 1.0
  greedy: true
  before_rl: true
  baselines: true
  input_price: null
  output_price: null
remote:
  url: null
  key_variable: OPENAI_API_KEY
  native_tools: true
  concurrency: 4
  timeout: 300.0
  retries: 5
checkpoint:
  every: 200
  keep: 2
sandbox:
  allow_unisolated: false
  python: null
  timeout: null
  workers: 2
parallel:
  cp: 1
  ep: 1
  dense_shard: 1
  expert_shard: 1
  recompute: false
  logit_tokens: 8192
  logit_gib: 0.5
  cache_gib: null
  micro_batch_tokens: 8192
  timeout: 600.0
  rollouts: 320
