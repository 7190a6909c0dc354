question: Must the draft head keep learning?
claim: Where RL moves the policy, a draft head that goes on learning gives more tokens a pass than a frozen one.
planted: >-
  The model, tasks and RL of `testing`, with a head that is trained two tokens ahead through the warm start. In `frozen`
  and `trained`, RL turns an agent that seldom tests into one that tests and repairs. In the `still` arms, RL has only
  tasks that the agent already solves, so a trained head gets as many steps with little to follow. `before` and `after`
  are tokens a pass on 64 held-out tasks, at temperature 1 and with up to 4 guesses. The `lookup` measures play the same
  episodes without the head. RL's own rollouts do not draft, so a frozen and a trained head serve the very same policy.
limits: >-
  A turn has 3 or 13 tokens and is very predictable. RL changes the mix of turns, which changes tokens a pass by itself,
  so only the differences between heads isolate what a head has learnt. RL is 30 steps, and a longer one may leave a frozen
  head further behind. The head's depth and the number of guesses were not tuned, and it learns at the policy's rate.
  Tokens a pass are not speed, which [drafting.md](drafting.md#speed) measures.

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
