environment: corridor.py:Corridor(forgets=0.5)
generator: corridor.py:tasks
stages: [warm_start, rl]

model: {vocab_size: 400, hidden: 64, layers: 2, heads: 4, kv_rank: 48}
warm_start: {steps: 200, episodes: 12}
rl: {steps: 20, groups: 8, group_size: 6}
agent: {context: 64, summarize_at: 0.7, max_turns: 14, max_turn_tokens: 12}
feedback: {weight: 0}
eval: {count: 200}
