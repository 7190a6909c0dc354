question: Does feedback's advantage grow with episode length?
claim: The longer the episode, the more text feedback gains over a reward penalty.
reading: >-
  A null result. Feedback and the penalty both remove most of the fault, and no difference shows at any length. The
  interval allows feedback's advantage to grow by up to 5 points, which is half of the fault that remains.
planted: >-
  60% of the demonstrations begin by calling `grep`, which does not exist, and half stop one file early and guess. A
  quarter of the warm start is lessons in following hints. Tasks cross 1, 3 or 8 files, and their shortest solutions
  take 12, 24 and 54 sampled tokens.
limits: >-
  Even the long episodes have only nine turns and few uncertain tokens, where a real agent's have hundreds. The fault
  is always in the first turn. The penalty and the feedback weight come from the `feedback` study, and were not tuned
  for each length. The policy loss is a mean over all tokens and the KL a mean over hinted ones, so length by itself
  gives the KL more weight. All seeds share the same 100 tasks of each length, of which about 20 are held out.

base: bases/horizon.yaml
budget: {rl.steps: 14, rl.groups: 6, feedback.weight: 0.15}
seeds: [1, 2, 3, 4, 5]

measure: bad_tool_rate
beside: [success, tokens_per_task]

arms:
  penalty_short:
    rl.tasks: tasks/chains_1.jsonl
    feedback.weight: 0
    reward.terms: [outcome, length, bad_tool(cost=1.5)]
  feedback_short: {rl.tasks: tasks/chains_1.jsonl}
  penalty_medium:
    rl.tasks: tasks/chains_3.jsonl
    feedback.weight: 0
    reward.terms: [outcome, length, bad_tool(cost=1.5)]
  feedback_medium: {rl.tasks: tasks/chains_3.jsonl}
  penalty_long:
    rl.tasks: tasks/chains_8.jsonl
    feedback.weight: 0
    reward.terms: [outcome, length, bad_tool(cost=1.5)]
  feedback_long: {rl.tasks: tasks/chains_8.jsonl}

effects:
  - of: feedback_long - penalty_long - feedback_short + penalty_short
    expect: lower
    label: Feedback against the penalty, at 8 files less at 1
  - {of: feedback_short - penalty_short, expect: lower}
  - {of: feedback_medium - penalty_medium, expect: lower}
  - {of: feedback_long - penalty_long, expect: lower}
  - {of: feedback_long - penalty_long, measure: success}

plot:
  series:
    x_label: Files crossed
    lines:
      penalty: {1: penalty_short, 3: penalty_medium, 8: penalty_long}
      feedback: {1: feedback_short, 3: feedback_medium, 8: feedback_long}
