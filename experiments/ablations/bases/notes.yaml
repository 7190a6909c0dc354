# Walk a one-way corridor, and at its exit say the code that an early room showed. It learns on up to 16 rooms.
environment: notes_corridors.py:Corridor
generator: notes_corridors.py:corridors
stages: [warm_start, rl]

model: {vocab_size: 384, hidden: 64, layers: 2, heads: 4, kv_rank: 48}
warm_start: {steps: 100, episodes: 6, lr: 1.6e-2}
rl: {steps: 0} # no flaw is planted, so RL would have nothing to cure. The stage only scores the model
feedback: {weight: 0}

curriculum: {levels: 12, eval_levels: [4, 12, 28, 60]} # 8, 16, 32 and 64 rooms
agent: {context: 64, summarize_at: 0.7, max_turns: 160, max_turn_tokens: 8, max_episode_tokens: 800}
eval: {count: 80, greedy: false, before_rl: false, baselines: false}
