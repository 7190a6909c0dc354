question: Does text feedback work on a real model, with nothing planted?
claim: A hint teaches SmolLM2-135M-Instruct to write docstrings unasked on new MBPP problems, where RL alone does not.
planted: >-
  Nothing. The model is as downloaded, with no warm start and no lessons in following hints. No prompt asks for a
  docstring. Every trained arm is rewarded for passing MBPP's tests. `reward` also gets 1 for a docstring. In `feedback`,
  each reply without one is taught by the frozen model, which has also read "Give the function a docstring."
limits: >-
  A run trains on only 48 replies to MBPP's training split, cut at 64 tokens. Few of those pass a test, so `rl_alone`
  has little to learn from, and this says nothing of what longer RL does for pass@1. `missing_in_rl` is the share of them
  with no docstring. The other measures are of one greedy, unhinted reply of at most 192 tokens to each of 48 problems,
  which the seed picks from the test split. So they can show only a large change in pass@1, and `cut_short` is the share
  whose code met that cap. A docstring counts once it opens, whatever it says. The model writes one unasked in about a
  tenth of its replies, so the reward has a signal. The rate was the better of 2e-5 and 5e-5 for `reward`, on seed 100:
  at the higher one its replies fell apart. `feedback` learned at both, and takes the same. Neither the reward's size
  nor the feedback's weight was tuned, nor was `rl_alone`. A run needs about 5 GB of memory and 2 GB of disk. The model
  and MBPP (Austin et al., 2021, CC BY 4.0) are fetched on first use.

base: bases/smollm2.yaml
budget: {rl.steps: 6, rl.groups: 2, rl.lr: 2e-5} # 8 replies a step
seeds: [11, 12, 13, 14]

measure: docstrings
beside: [pass_at_1, cut_short, missing_in_rl]
measures:
  docstrings: bases/smollm2_mbpp.py:docstring_rate
  pass_at_1: bases/smollm2_mbpp.py:pass_at_1
  cut_short: bases/smollm2_mbpp.py:cut_rate
  missing_in_rl: mean.faults/no_docstring

arms:
  untrained: {rl.steps: 0}
  rl_alone: {}
  reward: {reward.terms+: "bases/smollm2_mbpp.py:docstring"}
  feedback: {feedback.weight: 1, feedback.diagnosed_tokens: 0}

effects:
  - {of: feedback - rl_alone, expect: higher, label: "Docstrings, with feedback against RL alone"}
  - {of: feedback - reward, expect: higher, label: "Docstrings, with feedback against a reward for them"}
  - {of: reward - rl_alone, expect: higher}
  - {of: feedback - reward, measure: missing_in_rl, expect: lower}
  - {of: feedback - untrained, measure: pass_at_1}
  - {of: feedback - rl_alone, measure: pass_at_1}
  - {of: feedback - reward, measure: pass_at_1}

plot: {curve: faults/no_docstring, against: pass_at_1}
