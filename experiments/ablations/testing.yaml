question: Does RL teach the agent to use its tests?
claim: >-
  Where only a failing test can tell the answer, RL turns a rare habit of testing and repairing into the rule, and
  raises pass@k as well as the mean.
finding: >-
  Where only a failing test tells the answer, RL turns a rare habit of testing and repairing into the rule: the share of
  episodes that do so changes by {0}, and success by {1}. Whether 32 tries solve more tasks than before is not settled:
  that share changes by {2}, but on another kind of CPU the same seeds left it unclear.
reading: >-
  The verdict covers the first half of the claim alone. Testing and repairing become the rule on every seed, and mean
  success rises, by an amount that varies widely between seeds. The second half is that pass@32 rises too. Where one
  repair is needed, 32 tries were already enough before RL. Where two are needed, which no demonstration shows, it rises
  on every seed. That half is fragile, since RL amplifies rounding: on an AMD EPYC the same seeds changed pass@32 over
  all tasks by +0.25 (−0.07 to +0.57), and the first half held. Where the model has never seen a repair, a test only
  costs tokens, and RL all but removes testing. So it does where the tasks need no test, on four seeds of five. RL
  strengthens and chains a repair that was shown, and did not invent one. No held-out episode was solved without a run
  of the tests.
planted: >-
  The prompt asks for one setting to be changed. In a third of RL's tasks that is all. In the others, one or two more
  settings must follow, each to one of 900 values. No file holds these: the test computes them by modular
  exponentiation, and its message names the first that is wrong. The tools are the built-in ones, and the tests really
  run. After each write, a demonstration runs the tests one time in ten, and else finishes. It repairs what a failure
  names, but its tasks never need a second repair. That is `seldom`. No reward is paid for testing itself. `no_need`
  starts from the same model, and runs RL only on tasks that need no repair. The demonstrations of `no_failure_shown`
  test as often, but only have tasks that need no repair, so they never see a failure. All arms are scored on the same
  held-out tasks, of which half need one repair and half need two.
limits: >-
  A repair only copies a name and a number from a message that is worded like the prompt, and the model has 114,000
  parameters. pass@k comes from 32 samples of each of 16 tasks, so it says nothing of a larger k, at which the model
  before RL might catch up. The rate was the better of 0.001 and 0.004 for `seldom` on seed 100, and the controls take
  it untuned. This is the second design. The first had another prompt and a shorter warm start, and was stopped after
  `seldom` had run on seeds 11 and 12. On seed 12, 99% of the episodes came to test and repair. On seed 11 the warm
  start never learnt to copy the number, and RL then removed testing altogether. The present warm start learnt that on
  all of seeds 100 to 104, and is reported on fresh seeds.

base: bases/testing.yaml
budget: {rl.steps: 30, rl.groups: 6, rl.group_size: 8}
seeds: [21, 22, 23, 24, 25]

measure: repairs_after
beside: [repairs_before, success_before, success, pass_32_before, pass_32_after, tests_before, tests_after]
measures:
  repairs_before: bases/testing_repairs.py:repair_rate(when='before_rl')
  repairs_after: bases/testing_repairs.py:repair_rate(when='after_rl')
  tests_before: bases/testing_repairs.py:testing_rate(when='before_rl')
  tests_after: bases/testing_repairs.py:testing_rate(when='after_rl')
  solved_untested: bases/testing_repairs.py:solved_untested
  success_before: eval.before_rl.success
  pass_32_before: eval.before_rl.pass_at_k.32.value
  pass_32_after: eval.after_rl.pass_at_k.32.value
  # pass@k on the tasks that need one repair, and on those that need two
  one_1_before: eval.before_rl.families.one_repair.pass_at_k.1.value
  one_4_before: eval.before_rl.families.one_repair.pass_at_k.4.value
  one_32_before: eval.before_rl.families.one_repair.pass_at_k.32.value
  one_1_after: eval.after_rl.families.one_repair.pass_at_k.1.value
  one_4_after: eval.after_rl.families.one_repair.pass_at_k.4.value
  one_32_after: eval.after_rl.families.one_repair.pass_at_k.32.value
  two_1_before: eval.before_rl.families.two_repairs.pass_at_k.1.value
  two_4_before: eval.before_rl.families.two_repairs.pass_at_k.4.value
  two_32_before: eval.before_rl.families.two_repairs.pass_at_k.32.value
  two_1_after: eval.after_rl.families.two_repairs.pass_at_k.1.value
  two_4_after: eval.after_rl.families.two_repairs.pass_at_k.4.value
  two_32_after: eval.after_rl.families.two_repairs.pass_at_k.32.value

arms:
  no_need: {curriculum.rl_levels: 1}
  no_failure_shown: {generator: "bases/testing_settings.py:settings(tests=0.1, most_repairs=0)"}
  seldom: {}

effects:
  - of: seldom.repairs_after - seldom.repairs_before
    expect: higher
    label: Episodes that test and then repair, after RL less before
  - {of: seldom.success - seldom.success_before, measure: success, expect: higher}
  - {of: seldom.pass_32_after - seldom.pass_32_before, measure: pass_32_after, expect: higher}
  - of: seldom.one_32_after - seldom.one_32_before
    measure: one_32_after
    expect: higher
    label: pass@32 where one repair is needed
  - of: seldom.two_32_after - seldom.two_32_before
    measure: two_32_after
    expect: higher
    label: pass@32 where two are needed, which no demonstration shows
  - {of: seldom - no_need, expect: higher}
  - {of: seldom - no_failure_shown, expect: higher}
  - {of: no_need.tests_after - no_need.tests_before, measure: tests_after, expect: lower}

labels:
  repairs_after: Share of episodes that test and then repair
  seldom: seldom shown but needed
  no_need: no need to test
  no_failure_shown: no failure shown
plot:
  series:
    - x_label: Steps of RL
      y_label: Share of episodes that test and then repair
      lines:
        seldom: {0: seldom.repairs_before, 30: seldom}
        no_need: {0: no_need.repairs_before, 30: no_need}
        no_failure_shown: {0: no_failure_shown.repairs_before, 30: no_failure_shown}
    - x_label: k
      y_label: pass@k where one repair is needed
      lines:
        before RL: {1: seldom.one_1_before, 4: seldom.one_4_before, 32: seldom.one_32_before}
        after RL: {1: seldom.one_1_after, 4: seldom.one_4_after, 32: seldom.one_32_after}
    - x_label: k
      y_label: pass@k where two repairs are needed
      lines:
        before RL: {1: seldom.two_1_before, 4: seldom.two_4_before, 32: seldom.two_32_before}
        after RL: {1: seldom.two_1_after, 4: seldom.two_4_after, 32: seldom.two_32_after}
