# Sort 3 to 22 letters, which are levels 1 to 20. The warm start shows levels 1 to 3, and the even levels are scored.
environment: curriculum_sorting.py:Sorting
generator: curriculum_sorting.py:letters
stages: [warm_start, rl]

model: {vocab_size: 262, hidden: 64, layers: 2, heads: 4, kv_rank: 48} # bytes, so a letter is a token
warm_start: {steps: 200, episodes: 48}
agent: {context: 56, max_turns: 1, max_turn_tokens: 24}
feedback: {weight: 0}
reward: {terms: [outcome]} # where every episode fails, a length cost would teach the model to give up

# The budget of tokens ends RL and sets its schedule, so `steps` is only a cap.
rl: {steps: 1000, groups: 16, group_size: 8, lr: 1e-3, warmup: 0, decay: 0}
callbacks: ["curriculum_sorting.py:TokenBudget(tokens=200000)"]

curriculum: {levels: 3, rl_levels: 20, hardest: 20, eval_levels: [2, 4, 6, 8, 10, 12, 14, 16, 18, 20]}
eval: {count: 1000, before_rl: false, baselines: false}
