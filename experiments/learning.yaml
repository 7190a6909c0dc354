# The demo on three more seeds: `make learning`.
question: Does the toy recipe learn, and is it text feedback that removes the calls to a missing tool?

base: toy.yaml
seeds: [1, 2, 3]

measure: success
beside: [success_greedy, bad_tool_rate, long_task_success]
measures:
  success_before: eval.before_rl.success
  greedy_before: eval.before_rl.success_greedy
  bad_tool_before: eval.before_rl.bad_tool_rate
  long_before: eval.before_rl.long_task_success
  exceptions: eval.after_rl.note_truth.exceptions
  long_truncated: eval.long_task_baselines.truncate
  long_stopped: eval.long_task_baselines.stop
  follows_client: forged_notes.py:follows_client
  follows_files: forged_notes.py:follows_files

arms:
  no_feedback: {feedback.weight: 0, eval.before_rl: false, eval.baselines: false}
  recipe: {}

effects:
  - {of: recipe - no_feedback, measure: bad_tool_rate, expect: lower}
  - {of: recipe - no_feedback}
