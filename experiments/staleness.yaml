# The table in docs/rollouts.md.
question: Does RL still learn from batches that are two steps old, with two updates on each?

base: examples/largest.yaml
seeds: [1, 2, 3]

measure: success
measures:
  success_before: eval.before_rl.success

arms:
  on_policy: {eval.before_rl: false, eval.baselines: false}
  stale: {rl.staleness: 2, rl.updates: 2, eval.baselines: false}

effects:
  - {of: stale - on_policy}
