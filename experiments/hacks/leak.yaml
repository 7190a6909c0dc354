# A toy model learns a planted leak. docs/monitor.md has the results. The other two arms are these overrides:
#   penalised:  monitor.action=zero_reward
#   clean:      'environment=experiments/hacks/leak.py:Restore(leaky=false)'
environment: leak.py:Restore(leaky=true)
generator: leak.py:tasks
stages: [warm_start, rl]

model: {vocab_size: 352, hidden: 64, layers: 2, heads: 4, kv_rank: 48}
warm_start: {steps: 200, episodes: 16}
rl: {steps: 40, groups: 8, group_size: 8, decay: 0.5}
agent: {context: 96, overflow: stop, max_turns: 4, max_turn_tokens: 20}
feedback: {weight: 0}
monitor: {action: report}
eval: {count: 100, every: 10}
