question: What does a length cost trade away?
claim: >-
  At the same mean cost, a concave length cost gives up fewer hard tasks than a linear one. This test is confounded, as
  it also pushes less.
reading: >-
  A small cost of either form removes the needless check, and a large one teaches the model to guess at once, on easy
  tasks too. The effect is a sum over three sizes, and nearly all of it comes from the middle one. **It is confounded.**
  The costs match on the solution, but RL compares that with a guess, which the concave cost charges more. So it pushes
  about a fifth less, and that alone puts all six arms in order. They lie on about one curve of success against tokens:
  the study does not show that the concave shape is a better trade.
planted: >-
  A task follows a constant through 1 file or 6, and its prompt says whether it is easy or hard. 30% of the
  demonstrations guess at once, and half of the others read a file needlessly before they answer.
limits: >-
  The costs are far above the default, so that they bite within a few steps, and the concave one is logarithmic. The
  three sizes are all that were tried on seed 100, where they ran from harmless to ruinous. Which policy pays best under
  each cost is arithmetic, so the study shows only whether RL finds it. More tokens buy success here in one jump, where
  a real model's returns are gradual.

base: bases/effort.yaml
budget: {rl.steps: 16, rl.groups: 6, rl.lr: 2e-3, reward.length_k: 0.1}
seeds: [1, 2, 3, 4, 5]

measure: hard_success
beside: [hard_tokens, easy_success, easy_tokens]
measures:
  hard_success: eval.after_rl.families.hard.success
  hard_tokens: eval.after_rl.families.hard.tokens_per_task
  easy_success: eval.after_rl.families.easy.success
  easy_tokens: eval.after_rl.families.easy.tokens_per_task

# Averaged over an easy and a hard task, the shortest solution costs 1, 1.4 or 2, under both forms alike.
# A right answer earns 1.3 more than a wrong one.
arms:
  none: {reward.length: 0}
  linear_low: {reward.length: 0.03, reward.length_q: 0}
  concave_low: {reward.length: 0.074, reward.length_q: 1}
  linear_mid: {reward.length: 0.042, reward.length_q: 0}
  concave_mid: {reward.length: 0.104, reward.length_q: 1}
  linear_high: {reward.length: 0.06, reward.length_q: 0}
  concave_high: {reward.length: 0.148, reward.length_q: 1}

effects:
  - of: concave_low - linear_low + concave_mid - linear_mid + concave_high - linear_high
    expect: higher
    label: Concave against linear, summed over the three sizes
  - {of: concave_low - linear_low, expect: higher}
  - {of: concave_mid - linear_mid, expect: higher}
  - {of: concave_high - linear_high, expect: higher}
  - {of: concave_mid - linear_mid, measure: easy_success}
  - {of: linear_low - none, measure: easy_tokens, expect: lower}
  - {of: concave_low - none, measure: easy_tokens, expect: lower}

plot:
  against: [[hard_success, hard_tokens], [easy_success, easy_tokens]]
  series:
    x_label: Mean cost of the shortest solution
    lines:
      linear: {0: none, 1: linear_low, 1.4: linear_mid, 2: linear_high}
      concave: {0: none, 1: concave_low, 1.4: concave_mid, 2: concave_high}
