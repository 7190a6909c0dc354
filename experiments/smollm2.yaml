# The recipe on a real model and a CPU. docs/models.md has the result. The measure, fixed beforehand, is bad_tool_rate.
model: {source: HuggingFaceTB/SmolLM2-135M-Instruct}
stages: [warm_start, rl]

# The model was pretrained with AdamW, and on a CPU one Muon step would cost as much as the batch.
optimizer: {algorithm: adamw, weight_decay: 0, qk_clip: null}

# It is shown the form of calls and notes, and the planted flaws. It gets no lessons in following hints.
warm_start: {steps: 32, episodes: 4, lr: 3e-4, lessons: 0}
rl: {steps: 8, groups: 3, group_size: 4, lr: 2e-5, warmup: 0, decay: 0.5}
reward: {terms: [outcome, length, bad_tool]}
feedback: {weight: 0.1} # keep the teacher frozen: a hint draws it to any listed tool, and a moving one drifts to `finish`

agent:
  system: You are a coding agent.
  describe_tools: false # it would double the tokens of an episode
  context: 290
  summarize_at: 0.62
  max_turns: 6
  max_turn_tokens: 48
  max_episode_tokens: 200

toy:
  levels: {refactor: 1, api: 0, test_writing: 0, navigation: 2}
  demonstrated: {refactor: 1, api: 0, test_writing: 0, navigation: 2}
  flaws: {missing_tool: 0.8, careless: 0.15, style: 0}
eval: {count: 48}

checkpoint: {every: 0} # each is 2 GB
parallel: {micro_batch_tokens: 1024, logit_tokens: 512}
