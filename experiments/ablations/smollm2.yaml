question: Does text feedback work on a real model, with nothing planted?
claim: A hint teaches SmolLM2-135M-Instruct to write docstrings unasked on new MBPP problems, where RL alone does not.
finding: >-
  Hints work on a real model, with nothing planted. After 48 replies, the share of new problems on which
  SmolLM2-135M-Instruct writes a docstring unasked differs by {0} from RL alone, and its pass@1 by {5}. A third of its
  replies then run out of tokens. An untuned reward for docstrings ends as high, though later: with hints, the share of
  training replies that lack one differs by {3}.
reading: >-
  The hint and the reward both take docstrings from a fifth of the test replies to nearly all. They tie at that ceiling
  on every seed, so only the curve tells them apart, and there the hint is ahead. Feedback may cost some pass@1: its
  mean is the lowest, though every interval includes 0. A third of its replies meet the cap before their code ends, and
  that may be the cause.
planted: >-
  Nothing. The model is as downloaded, with no warm start and no lessons in following hints. No prompt asks for a
  docstring. Every trained arm is rewarded for passing MBPP's tests. `reward` also gets 1 for a docstring. In
  `feedback`, each reply without one is taught by the frozen model, which has also read "Give the function a docstring."
limits: >-
  A run trains on only 48 replies to MBPP's training split, cut at 64 tokens. Few of those pass a test, so `rl_alone`
  has little to learn from, and this says nothing of what longer RL does for pass@1. Nearly all meet that cap, where a
  docstring leaves less room for code, so `rl_alone` may be pressed to drop them. `missing_in_rl` is the share of them
  with no docstring. The other measures are of one greedy, unhinted reply of at most 192 tokens to each of 48 problems,
  which the seed picks from the test split. So they can show only a large change in pass@1, and `cut_short` is the share
  whose code met that cap. A docstring counts once it opens, whatever it says. At first about a quarter of the sampled
  replies have one, so the reward has a signal. The rate was the better of 2e-5 and 5e-5 for `reward`, on seed 100: at
  the higher one its replies fell apart. `feedback` learned at both, and takes the same. Neither the reward's size nor
  the feedback's weight was tuned, nor was `rl_alone`. A run needs about 5 GB of memory and 2 GB of disk. The model and
  MBPP (Austin et al., 2021, CC BY 4.0) are fetched on first use.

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

labels:
  rl_alone: RL alone
  reward: a reward for docstrings
  feedback: text feedback
  docstrings: Share of test replies with a docstring
  pass_at_1: pass@1 on the test split
  cut_short: Share of test replies whose code is cut short
  missing_in_rl: Share of training replies with no docstring
  faults/no_docstring: Share of training replies with no docstring
plot: {curve: faults/no_docstring, against: pass_at_1}
