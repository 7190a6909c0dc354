# A toy that follows a constant through 1 file or 6, and that sometimes guesses or checks its answer needlessly.
environment: effort_chains.py:Chains
generator: effort_chains.py:tasks
stages: [warm_start, rl]

model: {vocab_size: 448, hidden: 96, layers: 2, heads: 6, kv_rank: 64}
warm_start: {steps: 220, episodes: 12}
agent: {context: 240, overflow: stop, max_turns: 9, max_turn_tokens: 12}
feedback: {weight: 0}
eval: {count: 160, greedy: false, before_rl: false, baselines: false}
