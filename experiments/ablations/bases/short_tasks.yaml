# A toy that has learnt the shortest tasks, and the flaws that are planted in them.
stages: [warm_start, rl]

model: {layers: 2}
warm_start: {steps: 500, episodes: 16}
agent: {overflow: stop, max_turns: 7, max_turn_tokens: 40}

toy:
  levels: {refactor: 0, api: 1, test_writing: 0, navigation: 2}
  demonstrated: {refactor: 0, api: 1, test_writing: 0, navigation: 2}
  flaws: {missing_tool: 0.6, careless: 0.2, style: 0.5, false_claim: 0.5}

eval: {count: 150, greedy: false, before_rl: false, baselines: false}
