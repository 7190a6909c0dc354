# Change a setting with the built-in coding tools. Others may have to change too, to values that only the tests can tell.
generator: testing_settings.py:settings(tests=0.1, most_repairs=1)
stages: [warm_start, rl]

model: {vocab_size: 384, hidden: 64, layers: 2, dense_layers: 2, dense_width: 128, heads: 4, kv_rank: 48}
warm_start: {steps: 300, episodes: 16}
rl: {steps: 30, groups: 6, group_size: 8, lr: 4e-3, decay: 0.5, router_replay: false}
curriculum: {rl_levels: 3, eval_levels: [2, 3]} # level 1 needs no repair, 2 needs one, and 3 needs two
agent: {context: 192, overflow: stop, max_turns: 7, max_turn_tokens: 14}
feedback: {weight: 0, writers: []}
sandbox: {workers: 1}
eval: {count: 16, samples: 32, greedy: false, baselines: false}
