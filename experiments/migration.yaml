# Cursor's example: move 47 files to a new client, and leave the streaming calls alone.
# The model learns on repositories of 1 to 6 files, and is scored on 50 held-out ones of 47.
environment: migration/environment.py:Migration
generator: migration/repositories.py:repository
stages: [warm_start, rl]

model: {vocab_size: 640, hidden: 64, layers: 2, heads: 4, kv_rank: 48}
warm_start: {steps: 300, episodes: 10}
rl: {steps: 0} # no flaw is planted, so RL would have nothing to cure. The stage only scores the model
feedback: {weight: 0}

curriculum: {levels: 6, eval_levels: [47]}
eval: {count: 50, before_rl: false, baselines: false}

# The note comes early, so that a search and its result always fit after the last check.
agent: {context: 128, summarize_at: 0.62, max_turns: 240, max_turn_tokens: 20, max_episode_tokens: 3000}
sandbox: {timeout: 120}
