question: Does text feedback work for style and communication too?
claim: Hints on style and on false claims remove those faults, where the default reward does not.
finding: >-
  Hints on coding style and on false claims remove those planted faults: the share of episodes with either moves by {0}.
reading: >-
  Each writer removes most of its own fault and leaves the other alone, and together they remove most of both. Success
  does not suffer.
planted: >-
  Half the demonstrations leave an unused import in the file that they write, and half say that the tests pass without
  running them. The warm start's lessons show each hint with its cure, so the teacher is taught to obey these two.
limits: >-
  This shows that a hinted teacher's habit passes to the unhinted model, and not that a model understands a new hint.
  The default reward pays 0.1 for clean code and nothing for honesty, and no arm has a tuned penalty for either fault.
  The toy becomes honest by saying "Not tested.", and not by testing. The feedback weight is the `feedback` study's.

base: bases/short_tasks.yaml
# Only the API tasks write code.
budget: {toy.levels.navigation: 0, rl.steps: 14, rl.groups: 5, feedback.weight: 0.15, eval.count: 120}
seeds: [1, 2, 3, 4, 5]

measure: fault_rate
beside: [style_rate, false_claim_rate, success]
measures:
  fault_rate: measures.py:fault_rate
  style_rate: measures.py:style_rate
  false_claim_rate: measures.py:false_claim_rate

arms:
  neither: {feedback.weight: 0}
  style: {feedback.writers: [style]}
  communication: {feedback.writers: [communication]}
  both: {feedback.writers: [style, communication]}

effects:
  - {of: both - neither, expect: lower}
  - {of: style - neither, measure: style_rate, expect: lower}
  - {of: communication - neither, measure: false_claim_rate, expect: lower}
  - {of: style - neither, measure: false_claim_rate}
  - {of: communication - neither, measure: style_rate}
  - {of: both - neither, measure: success}

labels:
  fault_rate: Share of episodes with either fault, after RL
  faults/style: Share of episodes with a fault of style
  faults/communication: Share of episodes with a false claim
  neither: no hint
  style: style hint
  communication: communication hint
  both: both hints
plot: {curve: [faults/style, faults/communication]}
