question: Can a toy move 47 files to a new client, and remember the exception across many summaries?
claim: A chain of notes carries a task through a repository that is far larger than the context.
finding: >-
  Notes carry a toy through a 47-file migration on every seed. Truncation mostly does too, on two seeds of three, so the
  difference in success is unclear: {0}.
reading: >-
  With notes, every seed moves all 47 files in every held-out repository, greedily, with the exceptions intact. It
  learnt on at most 6 files. Truncation mostly works on two seeds, and on the third it fails even some small
  repositories. The gap is within the noise of three seeds. Most of its failures change a streaming call.
planted: >-
  No flaw is planted and there is no RL. The model imitates a script on repositories with 1 to 6 files to move, or 1 to 4
  under truncation. A search shows one match at a time and a note has a fixed size, so every context looks much alike.
  Of the note's four fields, `remaining` is always "later files". Each arm is trained on demonstrations that were played
  under its own rule.
limits: >-
  The client and the exception are in the prompt, which truncation keeps, and the last turn shows how far the work has
  got. So this task does not need notes. It shows that they suffice once the prompt is gone. Any gap between the arms
  comes from how readily a tiny model learns, and not from what truncation drops. With the settings of `notes`, the
  truncating model did not learn the exception on seed 100, even in twice the steps. So it has its own settings, the
  best of three tried there, and about four times the tokens. Held-out repositories are new combinations of the same 64
  file names, 8 clients and 4 options, and every file has one call.

base: ../migration.yaml
budget: {curriculum.eval_levels: [3, 6, 12, 24, 47], eval.count: 250} # 50 repositories of each size
seeds: [1, 2, 3]

measure: files_47
beside: [fewest_summaries, exceptions_intact]
measures:
  files_3: eval.after_rl.families.files_3.success_greedy
  files_6: eval.after_rl.families.files_6.success_greedy
  files_12: eval.after_rl.families.files_12.success_greedy
  files_24: eval.after_rl.families.files_24.success_greedy
  files_47: eval.after_rl.families.files_47.success_greedy
  files_47_sampled: eval.after_rl.families.files_47.success
  fewest_summaries: ../migration/measures.py:fewest_summaries
  exceptions_intact: ../migration/measures.py:exceptions_intact

arms:
  truncate: # with the settings of `notes` it does not learn the exception
    agent.overflow: truncate
    warm_start: {steps: 480, episodes: 20, lr: 4e-3}
    curriculum.levels: 4
  notes: {}

effects:
  - {of: notes - truncate}

labels: {files_47: Greedy success on 47 files}
plot:
  series:
    x_label: Files to move
    y_label: Greedy success
    lines:
      truncate: {3: truncate.files_3, 6: truncate.files_6, 12: truncate.files_12, 24: truncate.files_24, 47: truncate}
      notes: {3: notes.files_3, 6: notes.files_6, 12: notes.files_12, 24: notes.files_24, 47: notes}
