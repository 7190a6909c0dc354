# Walk a one-way corridor of 4 to 16 rooms, and at its end say the code that one room showed. A context holds 6 rooms.
environment: ../../examples/corridor.py:Corridor(forgets=0.5)
generator: summaries_corridors.py:corridors
stages: [warm_start, rl]

model: {vocab_size: 384, hidden: 64, layers: 2, heads: 4, kv_rank: 48}
warm_start: {steps: 120, episodes: 12}
rl: {steps: 20, groups: 8, group_size: 6}
agent: {context: 64, summarize_at: 0.62, max_turns: 24, max_turn_tokens: 12}
feedback: {weight: 0}
eval: {count: 300, before_rl: false, baselines: false}
