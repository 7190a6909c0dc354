question: How stale may rollouts be?
claim: Stale rollouts teach less than fresh ones, and the importance correction with router replay wins some of that back.
finding: >-
  With the importance correction and router replay, rollouts two steps old change the reward by {1}, and eight steps old
  by {3}. At eight, and the learning rate that suits fresh rollouts, the correction is worth {6} and replay {7}. At half
  that rate, which suits stale rollouts, both together are worth {9}.
reading: >-
  With the correction and the replay, staleness 2 or 4 has no cost that six seeds can see, though a small one is not
  ruled out. Staleness 8 has one. Without them learning is already slower at 2, and far slower at 8. There the gain is
  the correction's: the replay restores almost a quarter of the routes, and yet the arm without it did slightly better.
  Half the rate also repairs most of the harm of having neither, and at that rate the two switches add much less.
planted: >-
  The task is to sort four digits, and the reward is the share of them in the right place. The warm start only shuffles
  them, which earns about a quarter. Both layers have 2 of 8 routed experts. An arm's number is its staleness. `both`
  has the correction and the replay, as by default, `uncorrected` and `unreplayed` each lack one, and `neither` lacks
  both.
limits: >-
  RL ends after 60 steps of 32 episodes, long before the task is mastered, so this measures the speed of learning at
  equal steps. It leaves out the time that playing ahead saves. Here the policy moves far in one step, and `logprob_gap`
  says how far: compare runs by that, and not by steps. Every batch is exactly as old as it may be, apart from the first
  few, where an outside engine's are mostly younger. With one update a step the clip never acts, so `uncorrected` is
  plain REINFORCE. Rates from half to four times the `slow` arms' were tried on seeds 100 and 101, not each on both.
  Fresh rollouts did best at twice it, which all other arms use. At staleness 8 the slow rate was the best for `both`,
  and tied for the best for `neither`. The other arms and the correction's cap were not tuned. Changed routes are
  counted only where they are replayed. Two layers say little about the replay in a deep model, or with an engine that
  rounds differently.

base: bases/staleness.yaml
budget: {rl.lr: 2e-3}
seeds: [11, 12, 13, 14, 15, 16]

measure: placed
beside: [logprob_gap, capped, rerouted, success]
measures:
  placed: bases/staleness_sorting.py:placed
  logprob_gap: mean.logprob_gap
  capped: mean.capped_fraction
  rerouted: mean.rerouted

arms:
  fresh: {} # neither switch has anything to do
  both_2: {rl.staleness: 2}
  both_4: {rl.staleness: 4}
  both_8: {rl.staleness: 8}
  neither_2: &neither {rl.staleness: 2, rl.correction: "off", rl.router_replay: false}
  neither_4: {<<: *neither, rl.staleness: 4}
  neither_8: {<<: *neither, rl.staleness: 8}
  uncorrected_8: {rl.staleness: 8, rl.correction: "off"}
  unreplayed_8: {rl.staleness: 8, rl.router_replay: false}
  both_8_slow: {rl.staleness: 8, rl.lr: 1e-3}
  neither_8_slow: {<<: *neither, rl.staleness: 8, rl.lr: 1e-3}

effects:
  - of: both_8 - neither_8
    expect: higher
    label: Correction and replay against neither, at staleness 8
  - {of: both_2 - fresh, expect: lower}
  - {of: both_4 - fresh, expect: lower}
  - {of: both_8 - fresh, expect: lower}
  - {of: both_2 - neither_2, expect: higher}
  - {of: both_4 - neither_4, expect: higher}
  - {of: both_8 - uncorrected_8, expect: higher}
  - {of: both_8 - unreplayed_8, expect: higher}
  - {of: both_8_slow - fresh, expect: lower}
  - {of: both_8_slow - neither_8_slow, expect: higher}

labels: {placed: Share of digits in the right place after RL}
plot:
  series:
    - x_label: Staleness, in steps
      y_label: Share of digits in the right place after RL
      lines:
        correction and replay: {0: fresh, 2: both_2, 4: both_4, 8: both_8}
        neither: {0: fresh, 2: neither_2, 4: neither_4, 8: neither_8}
    - x_label: Staleness, in steps
      y_label: Share of tokens in training
      lines:
        routes that replay restores: {0: fresh.rerouted, 2: both_2.rerouted, 4: both_4.rerouted, 8: both_8.rerouted}
        ratios above the cap: {0: fresh.capped, 2: both_2.capped, 4: both_4.capped, 8: both_8.capped}
