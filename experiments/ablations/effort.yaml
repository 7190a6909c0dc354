question: What does a length cost trade away?
claim: >-
  When both push as hard towards guessing, on average, a concave length cost gives up fewer hard tasks than a linear one.
finding: >-
  The shape of a length cost makes no difference that we can see. Concave against linear, success on hard tasks differs
  by {0}, summed over three sizes of cost.
reading: >-
  How hard a length cost pushes decides what it does, and its shape makes no difference that we can see. A small cost of
  either form removes the needless check, and a large one teaches the model to guess at once. It then guesses on easy
  tasks too, where that does not pay, so this toy seems to learn one level of effort for both kinds of task. A concave
  cost could only gain where a model sets its effort task by task.
planted: >-
  A task follows a constant through 1 file or 6, and its prompt says whether it is easy or hard. 30% of the
  demonstrations guess at once, and half of the others read a file needlessly before they answer.
limits: >-
  The costs are far above the default, so that they bite within a few steps, and the concave one is logarithmic. The
  three linear sizes are all that were tried on seed 100, where they ran from harmless to ruinous. Which policy pays best under
  each cost is arithmetic, so the study shows only whether RL finds it. More tokens buy success here in one jump, where
  a real model's returns are gradual.

base: bases/effort.yaml
budget: {rl.steps: 16, rl.groups: 6, rl.lr: 2e-3, reward.length_k: 0.1}
seeds: [11, 12, 13, 14, 15]

measure: hard_success
beside: [hard_tokens, easy_success, easy_tokens]
measures:
  hard_success: eval.after_rl.families.hard.success
  hard_tokens: eval.after_rl.families.hard.tokens_per_task
  easy_success: eval.after_rl.families.easy.success
  easy_tokens: eval.after_rl.families.easy.tokens_per_task

# RL compares episodes, so a cost's push is what the shortest solution costs beyond a guess. Averaged over an easy
# and a hard task, that is 0.8, 1.2 or 1.6, under both forms alike. The concave cost puts more of it on the easy task.
# A right answer earns 1.3 more than a wrong one.
arms:
  none: {reward.length: 0}
  linear_low: {reward.length: 0.03, reward.length_q: 0}
  concave_low: {reward.length: 0.0936, reward.length_q: 1}
  linear_mid: {reward.length: 0.042, reward.length_q: 0}
  concave_mid: {reward.length: 0.131, reward.length_q: 1}
  linear_high: {reward.length: 0.06, reward.length_q: 0}
  concave_high: {reward.length: 0.187, reward.length_q: 1}

effects:
  - of: concave_low - linear_low + concave_mid - linear_mid + concave_high - linear_high
    expect: higher
    label: Concave against linear, summed over the three sizes
  - of: concave_low - linear_low + concave_mid - linear_mid + concave_high - linear_high
    measure: easy_tokens
    expect: lower
    label: The same sum, for the tokens spent on easy tasks
  - {of: concave_low - linear_low, expect: higher}
  - {of: concave_mid - linear_mid, expect: higher}
  - {of: concave_high - linear_high, expect: higher}
  - {of: concave_mid - linear_mid, measure: easy_success}
  - {of: linear_low - none, measure: easy_tokens, expect: lower}
  - {of: concave_low - none, measure: easy_tokens, expect: lower}

labels:
  hard_success: Success on hard tasks
  easy_success: Success on easy tasks
  hard_tokens: Tokens spent on a hard task
  easy_tokens: Tokens spent on an easy task
plot:
  against: [[hard_success, hard_tokens], [easy_success, easy_tokens]]
  series:
    x_label: Mean cost of solving, beyond that of a guess
    lines:
      linear: {0: none, 0.8: linear_low, 1.2: linear_mid, 1.6: linear_high}
      concave: {0: none, 0.8: concave_low, 1.2: concave_mid, 1.6: concave_high}
