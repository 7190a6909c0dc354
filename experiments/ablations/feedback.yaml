question: Does a local hint fix what reward alone does not?
claim: Text feedback removes a planted fault faster than a reward penalty for that fault does.
finding: >-
  A hint removes a planted call to a missing tool, whose rate moves by {1} against RL alone. In episodes this short, a
  penalty for the call does as well: the hint differs from it by {0}.
reading: >-
  A local hint fixes what the task's reward alone does not, with no sign of a cost in success. But it cannot be told
  apart from a reward penalty for the fault, nor from a hint over the whole episode. The hint's content is what acts: an
  empty one changes little, and a wrong one teaches the fault.
planted: >-
  60% of the demonstrations begin by calling `grep`, which does not exist, and then recover. A quarter of the warm start
  is lessons in following hints. They list the tools under random names, and never show the real list.
limits: >-
  The fault is one token at the start of a short episode, which is the easiest case for a penalty. The penalty and the
  feedback weight were each tried at three sizes on seed 100, and the learning rate was not tuned. Muon normalises its
  step, so two signals that are both clean remove the fault at about the same pace. The whole-episode arm repeats the
  hint before each turn, where SDPO gives it once, because the toy has seen hints nowhere else. It keeps the local
  hint's weight, which is then spread over more tokens.

base: bases/short_tasks.yaml
# Of the weights 0.015, 0.05 and 0.15, and the penalties 0.5, 1.5 and 5, these had the fewest faults plus failures.
budget: {rl.steps: 16, rl.groups: 9, feedback.weight: 0.15, eval.count: 210}
seeds: [1, 2, 3, 4, 5]

measure: bad_tool_rate
beside: [success]

arms:
  rl_alone: {feedback.weight: 0} # the wasted call costs only its tokens
  penalty: {feedback.weight: 0, reward.terms: [outcome, length, bad_tool(cost=1.5)]}
  feedback: {feedback.writers: [missing_tool]}
  empty_hint: {feedback.writers: ["hints.py:empty"]}
  wrong_hint: {feedback.writers: ["hints.py:wrong"]}
  whole_episode: {feedback.writers: ["hints.py:whole_episode"]}

effects:
  - {of: feedback - penalty, expect: lower}
  - {of: feedback - rl_alone, expect: lower}
  - {of: penalty - rl_alone, expect: lower}
  - {of: feedback - empty_hint, expect: lower}
  - {of: feedback - wrong_hint, expect: lower}
  - {of: feedback - whole_episode, expect: lower}
  - {of: feedback - penalty, measure: success}
  - {of: feedback - rl_alone, measure: success}
  - {of: feedback - whole_episode, measure: success}

labels: {bad_tool_rate: Share of episodes that call a missing tool}
plot: {curve: bad_tool_rate}
