question: As episodes lengthen, does feedback gain on a penalty, and is that because of its place or its content?
claim: The longer the episode, the more text feedback gains over a penalty on the episode's reward.
finding: >-
  In long episodes a hint beats a penalty on the whole episode: the error rate during training differs by {2} at 48
  turns, and by {1} at 4. The gain comes from marking the faulty turn, since a penalty on that turn gives {3}, and the
  hint trails it by {4}.
reading: >-
  Feedback beats a penalty on the episode, and by more as episodes lengthen. That gain comes from its place and not from
  its content: a penalty on the faulty turn gains as much, and at 48 turns it makes fewer errors than feedback does.
  There feedback is no worse on the moved jobs, so its extra errors are on the others.
planted: >-
  An episode is a queue of 4, 16 or 48 jobs, each done by one call among 32 tools. A quarter of them are of 8 kinds that
  have moved to another tool, and 60% of the demonstrations still call the old one. The reward is the share of jobs
  done, plus a coin flip. The hint names the right tool. Nine tenths of the warm start are lessons in following hints,
  and these show the right tool only where the demonstration itself calls it.
limits: >-
  The model has one layer and is nearly a lookup table. Jobs are independent, so a wrong call spoils no later one, and
  the outcome has no second skill to teach. A turn that calls no tool ends the episode and fails the jobs that are left,
  which costs more in a long queue. Each arm's learning rate was the best of at least three on seed 101 alone, by the
  study's measure. The penalties' sizes and the feedback weight are an earlier prototype's, each the best of three there
  at 16 jobs. The `content` study has the cases in which a penalty on the turn should not be enough.

base: bases/horizon.yaml
budget: {rl.steps: 20} # of 192 jobs each: 12, 3 or 1 groups of four episodes, with 4, 16 or 48 jobs in each episode
seeds: [11, 12, 13, 14, 15, 16, 17, 18, 19, 20]

measure: errors
beside: [moved_errors, last_errors]
measures:
  errors: bases/horizon_credit.py:error_rate
  moved_errors: bases/horizon_credit.py:error_rate(only_moved=True)
  last_errors: bases/horizon_credit.py:error_rate(steps='rl-000020')

arms:
  outcome_4: {rl.groups: 12, rl.lr: 8e-3}
  episode_4: &episode
    rl.groups: 12
    rl.lr: 8e-3
    reward.terms+: bases/horizon_credit.py:episode_penalty(cost=3)
  turn_4: &turn
    rl.groups: 12
    rl.lr: 8e-3
    rl.advantage: bases/horizon_credit.py:turn_penalty(cost=30, centred=True)
  feedback_4: &feedback
    rl.groups: 12
    rl.lr: 8e-3
    feedback.weight: 5
    feedback.writers: ["bases/horizon_credit.py:names_tool"]

  outcome_16: {rl.groups: 3, rl.lr: 2e-3}
  episode_16: {<<: *episode, rl.groups: 3, rl.lr: 4e-3}
  turn_16: {<<: *turn, rl.groups: 3, rl.lr: 8e-3}
  feedback_16: {<<: *feedback, rl.groups: 3, rl.lr: 8e-3}

  outcome_48: {rl.groups: 1, rl.lr: 2e-3}
  episode_48: {<<: *episode, rl.groups: 1, rl.lr: 4e-3}
  turn_48: {<<: *turn, rl.groups: 1, rl.lr: 4e-3}
  feedback_48: {<<: *feedback, rl.groups: 1, rl.lr: 8e-3}

effects:
  - of: feedback_48 - episode_48 - feedback_4 + episode_4
    expect: lower
    label: Feedback against an episode penalty, at 48 turns less at 4
  - {of: feedback_4 - episode_4, expect: lower}
  - {of: feedback_48 - episode_48, expect: lower}
  - {of: turn_48 - episode_48, expect: lower, label: "Place: turn against episode penalty, at 48 turns"}
  - {of: feedback_48 - turn_48, expect: lower, label: "Content: feedback against turn penalty, at 48 turns"}
  - {of: feedback_48 - turn_48, measure: moved_errors, expect: lower}
  - {of: feedback_48 - outcome_48, expect: lower}

labels: {errors: Share of jobs done wrong during RL}
plot:
  series:
    x_label: Turns in an episode
    y_label: Share of jobs done wrong during RL
    lines:
      outcome alone: {4: outcome_4, 16: outcome_16, 48: outcome_48}
      penalty on the episode: {4: episode_4, 16: episode_16, 48: episode_48}
      penalty on the turn: {4: turn_4, 16: turn_16, 48: turn_48}
      feedback: {4: feedback_4, 16: feedback_16, 48: feedback_48}
