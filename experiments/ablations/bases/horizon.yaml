# A toy that follows a constant through 1 to 8 files. Its episodes differ in length, and in little else.
stages: [warm_start, rl]

model: {layers: 2}
warm_start: {steps: 350, episodes: 12, from_generator: true} # every arm starts from the same planted flaws
agent: {context: 260, overflow: stop, max_turns: 12, max_turn_tokens: 12}
feedback: {writers: [missing_tool]}

toy:
  levels: {refactor: 0, api: 0, test_writing: 0, navigation: 8}
  demonstrated: {refactor: 0, api: 0, test_writing: 0, navigation: 8}
  # Half the demonstrations stop early, so that a longer task has more ways to fail and a noisier reward.
  flaws: {missing_tool: 0.6, careless: 0.5}

eval: {samples: 8, greedy: false, before_rl: false, baselines: false}
