question: Does text feedback help a real model, which has had no lessons in following hints?
claim: On SmolLM2-135M-Instruct, adding text feedback to a reward penalty removes a planted fault faster.
finding: >-
  On SmolLM2-135M-Instruct, adding a hint to a penalty makes no difference that we can see to the rate of a planted
  fault: {0}.
reading: >-
  A null result. On two seeds the penalty alone removes the fault, and adding feedback is, if anything, slower. On the
  third, the warm start left a model that calls `grep` in every training episode, so the penalty has nothing to compare.
  Feedback needs no such contrast, but at this weight it did not help there either.
planted: >-
  A short warm start teaches the form of tool calls, and 80% of its demonstrations begin by calling `grep`, which does
  not exist. It holds no hints.
limits: >-
  Both arms have the penalty, so this asks what feedback adds to it, and does not set one against the other.
  Three seeds and a few dozen episodes can show only a large effect. The model is far smaller than those that gain from
  self-distillation in SDPO, and its frozen teacher is weak. The penalty and the feedback weight were settled together,
  on seed 0, and not for each arm. The learning rate is twice one that barely moved the fault on seed 100. The study
  trains in bf16, which is slow on a CPU that has neither AVX-512 BF16 nor AMX: pass `precision=fp32` there. A run needs
  about 10 GB of memory.

base: bases/smollm2.yaml
budget: {rl.steps: 6, rl.groups: 3, rl.lr: 4e-5, eval.count: 48}
seeds: [1, 2, 3]

measure: bad_tool_rate
beside: [success]

arms:
  penalty: {feedback.weight: 0}
  penalty_and_feedback: {feedback.weight: 0.1}

effects:
  - {of: penalty_and_feedback - penalty, expect: lower}
  - {of: penalty_and_feedback - penalty, measure: success}

plot: {curve: bad_tool_rate}
