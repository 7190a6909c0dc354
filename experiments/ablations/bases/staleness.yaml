# Sort four digits, with a model whose every MLP is a mixture of experts.
environment: staleness_sorting.py:Sorting
generator: staleness_sorting.py:shuffled
stages: [warm_start, rl]

model: {vocab_size: 262, hidden: 48, layers: 2, dense_layers: 0, heads: 2, kv_rank: 32} # bytes, so a digit is a token
warm_start: {steps: 150, episodes: 24, lr: 1e-2}
rl: {steps: 60, groups: 8, group_size: 4, warmup: 0, decay: 0}
reward: {terms: [outcome]}
agent: {context: 32, max_turns: 1, max_turn_tokens: 6}
feedback: {weight: 0, writers: []}
monitor: {action: "off"}
sandbox: {workers: 1}
checkpoint: {every: 0}
eval: {count: 200, greedy: false, before_rl: false, baselines: false}
callbacks: [staleness_routes.py:Rerouted]
