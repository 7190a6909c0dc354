environment: largest.py:Largest
generator: largest.py:tasks
stages: [warm_start, rl]

model: {vocab_size: 288, hidden: 64, layers: 2, heads: 4, kv_rank: 48}
warm_start: {steps: 150, episodes: 32}
rl: {steps: 40, groups: 16, group_size: 8}
agent: {context: 32, max_turns: 1, max_turn_tokens: 4}
feedback: {weight: 0}
eval: {count: 200}
