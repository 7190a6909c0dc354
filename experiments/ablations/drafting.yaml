question: Must the draft head keep learning?
claim: Where RL moves the policy, a draft head that goes on learning gives more tokens a pass than a frozen one.
finding: >-
  On the toy, a frozen draft head keeps up with RL. Training it along changes the tokens a pass by {0}.
reading: >-
  Not here. RL changes what the agent does in most episodes, yet a frozen head cannot be told apart from a trained one,
  and the interval allows the trained one at most 2% more. Both stay far ahead of lookup. Both give a little less after
  RL than before it, so that fall is no sign of a stale head. RL changed which calls are made, and each kind of call was
  in the warm start. A policy that learns to write new text may need more of its head.
planted: >-
  The model, tasks and RL of `testing`, with a head that is trained two tokens ahead through the warm start. In `frozen`
  and `trained`, RL turns an agent that seldom tests into one that tests and repairs. In the `still` arms, RL has only
  tasks that the agent already solves, so a trained head gets as many steps with little to follow. `before` and `after`
  are tokens a pass on 64 held-out tasks, at temperature 1 and with up to 4 guesses. The `lookup` measures play the same
  episodes without the head. RL's own rollouts do not draft, so a frozen and a trained head serve the very same policy.
limits: >-
  A turn has 3 or 13 tokens and is very predictable, so a head has little room. Before RL it is near the 16 tokens in 6
  passes that a faultless head would give on a write and a finish. RL brings more short turns, which changes tokens a
  pass by itself. It lasts 30 steps, and a longer one may leave a frozen head behind. The head's depth and the number of
  guesses were not tuned, and it learns at the policy's rate. The one trial, on seed 101 with the first design of
  `testing` and its shorter warm start, favoured the trained head by 0.12. Tokens a pass are not speed, which
  [drafting.md](drafting.md#speed) measures.

base: bases/testing.yaml
budget: {rl.steps: 30, model.draft_layers: 1, draft.depth: 2, eval.count: 64, eval.samples: 1, eval.before_rl: true}
seeds: [21, 22, 23, 24, 25]

measure: after
beside: [before, lookup_after, lookup_before, success, success_before]
measures:
  before: bases/drafting_passes.py:tokens_per_pass(stage='warm_start')
  after: bases/drafting_passes.py:tokens_per_pass(stage='rl')
  lookup_before: bases/drafting_passes.py:tokens_per_pass(stage='warm_start', head=False)
  lookup_after: bases/drafting_passes.py:tokens_per_pass(stage='rl', head=False)
  success_before: eval.before_rl.success

arms:
  frozen: {draft.in_rl: false}
  trained: {draft.in_rl: true}
  still_frozen: {draft.in_rl: false, curriculum.rl_levels: 1}
  still_trained: {draft.in_rl: true, curriculum.rl_levels: 1}

effects:
  - {of: trained - frozen, expect: higher, label: "Tokens a pass after RL, with a trained head less a frozen one"}
  - {of: still_trained - still_frozen, label: The same where RL has little to teach}
  - {of: trained - frozen - still_trained + still_frozen, expect: higher, label: The first less the second}
  - {of: frozen.after - frozen.lookup_after, expect: higher, label: A frozen head against no head}
  - {of: frozen.after - frozen.before, expect: lower, label: "A frozen head, after RL less before"}

labels: {after: Tokens a pass after RL}
plot:
  series:
    - x_label: Steps of RL
      y_label: Tokens a pass, where RL teaches testing
      lines:
        frozen head: {0: frozen.before, 30: frozen}
        trained head: {0: trained.before, 30: trained}
        lookup alone: {0: frozen.lookup_before, 30: frozen.lookup_after}
    - x_label: Steps of RL
      y_label: Tokens a pass, where RL has little to teach
      lines:
        frozen head: {0: still_frozen.before, 30: still_frozen}
        trained head: {0: still_trained.before, 30: still_trained}
        lookup alone: {0: still_frozen.lookup_before, 30: still_frozen.lookup_after}
