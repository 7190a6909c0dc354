question: Do selecting and creating tasks help, at equal tokens?
claim: Selecting tasks with mixed outcomes, and creating harder ones, beats a fixed mix at equal tokens.
finding: >-
  Choosing tasks with mixed outcomes and opening harder ones helps a little: success changes by {0} at equal tokens.
reading: >-
  Both help on every seed, by a few points, and selecting gives most of the gain. Staying with the easy levels is a
  little worse than the fixed mix. Every arm still fails most tasks at this budget.
planted: >-
  No flaw is planted. The task is to sort 3 to 22 letters, which are levels 1 to 20, and the warm start shows levels 1
  to 3. `fixed` and `select` have all 20 levels from the start. `create` begins with 3 and opens the next as each is
  mastered, and `fixed_easy` stays with those 3. Every arm stops at the same budget of tokens, prompts included, and is
  scored on the same tasks of levels 2, 4, … 20.
limits: >-
  Creating is only asking a generator for its next level. We chose the range of levels so that the hard half is out of
  the warm start's reach, and a fixed mix spends most of its tokens there. A mix of the middle levels would do better,
  but one would have to know them in advance. The learning rate was tuned for `fixed` on seed 100, and the curriculum's
  own keys are the defaults. Short tasks are cheap, so at equal tokens some arms take more steps.

base: bases/curriculum.yaml
seeds: [1, 2, 3, 4, 5]

measure: success
beside: [success_greedy, rl_tokens, rl_steps]
measures:
  rl_tokens: sum.input_tokens
  rl_steps: last.step

arms:
  fixed: {}
  fixed_easy: {curriculum.rl_levels: 3}
  select: {curriculum.mode: select}
  create: {curriculum.mode: create, curriculum.rl_levels: 3}

effects:
  - {of: create - fixed, expect: higher}
  - {of: select - fixed, expect: higher}
  - {of: create - fixed_easy, expect: higher}
  - {of: create - select}

labels:
  success: Success after RL
  difficulty: Mean difficulty of the tasks in training
  fixed: fixed mix
  fixed_easy: fixed easy mix
plot: {curve: difficulty, x: tokens}
