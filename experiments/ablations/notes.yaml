question: What do notes buy, against an agent that is trained under truncation and may repeat things?
claim: In a long episode, notes need less computation than the cheapest truncation that also solves the task.
finding: >-
  Notes save a little computation, and buy no success. Against an agent that repeats what it needs and drops many old
  turns at once, they compute about a fifth less in a long episode, {0} tokens, and success changes by {1}.
reading: >-
  Truncation with repeating solves long corridors at least as often as notes do. What it costs depends on how it drops
  turns. One at a time defeats a prefix cache, and computes twice as much as notes in the smallest window, or five times
  in the full one. Dropping in bulk closes most of that gap, and what is left is about the extra tokens that it writes.
  With no cache the window's size matters as much as the method: small-window truncation reads less than notes in the
  full window, and more than notes in a small one.
planted: >-
  The agent walks a one-way corridor, and at its exit says the code that one of the first three rooms showed. No flaw is
  planted and there is no RL. Each arm imitates a script under its own rule, on 5 to 16 rooms, and is scored by sampling
  on 20 held-out corridors each of 8, 16, 32 and 64 rooms. The truncating agents repeat the code in every call, so they
  never lose it. They drop one turn at a time, or in `bulk_repeating` all but the last. The window is 64 tokens, or in
  the small arms 32 for truncation and 40 for notes. Tokens computed are those that a prefix cache cannot spare. Tokens
  read count each turn's whole context, as if there were no cache.
limits: >-
  The costs follow mostly from the scripts and the windows, so what the runs test is that a model learns each way. There
  is one word to remember, which suits repeating. `bulk_repeating` was added after the other arms had run on these
  seeds, as a stronger baseline, and was not tuned. A window of one turn would read less, and is below the smallest
  allowed. An episode that fails early is counted at its lower cost. Each other arm has the better of two learning rates
  on seed 100, which was the same for all. Repeating the code less often writes fewer tokens, but more turns must then
  stay in view: in bulk, scripts that repeat it in every second, third or fourth call all compute more. The arms have
  equal episodes, not equal tokens.

base: bases/notes.yaml
seeds: [11, 12, 13, 14, 15]

measure: computed_64
beside: [success_64, read_64, written_64]
measures:
  success_8: eval.after_rl.families.rooms_8.success
  success_16: eval.after_rl.families.rooms_16.success
  success_32: eval.after_rl.families.rooms_32.success
  success_64: eval.after_rl.families.rooms_64.success
  read_8: eval.after_rl.families.rooms_8.input_tokens_per_task
  read_16: eval.after_rl.families.rooms_16.input_tokens_per_task
  read_32: eval.after_rl.families.rooms_32.input_tokens_per_task
  read_64: eval.after_rl.families.rooms_64.input_tokens_per_task
  written_64: eval.after_rl.families.rooms_64.tokens_per_task
  computed_8: bases/notes_corridors.py:computed_tokens(rooms=8)
  computed_16: bases/notes_corridors.py:computed_tokens(rooms=16)
  computed_32: bases/notes_corridors.py:computed_tokens(rooms=32)
  computed_64: bases/notes_corridors.py:computed_tokens(rooms=64)

arms:
  repeating: &repeating
    agent.overflow: truncate
    environment: bases/notes_corridors.py:Corridor(repeat=1)
  notes: {}
  small_repeating: {<<: *repeating, agent.context: 32} # the smallest allowed: two turns stay in view
  bulk_repeating: {<<: *repeating, agent.truncate_to: 0} # a full window drops all its turns but the last
  small_notes: {agent.context: 40, agent.summarize_at: 0.55} # a note after every third turn

effects:
  - {of: notes - bulk_repeating, expect: lower, label: Tokens computed with notes against truncation in bulk}
  - {of: notes - bulk_repeating, measure: success_64}
  - {of: notes - bulk_repeating, measure: read_64}
  - {of: notes - small_repeating, expect: lower}
  - {of: notes - small_repeating, measure: success_64}
  - {of: notes - repeating, expect: lower}
  - {of: notes - repeating, measure: success_64}
  - {of: notes - repeating, measure: read_64, expect: lower}
  - {of: notes - small_repeating, measure: read_64}
  - {of: small_notes - small_repeating, measure: read_64, expect: lower}

labels:
  computed_64: Tokens computed in 64 rooms
  repeating: truncation
  small_repeating: truncation, small window
  bulk_repeating: truncation in bulk
  small_notes: notes, small window
plot:
  series:
    - x_label: Rooms
      y_label: Success
      lines:
        notes: {8: notes.success_8, 16: notes.success_16, 32: notes.success_32, 64: notes.success_64}
        truncation:
          8: repeating.success_8
          16: repeating.success_16
          32: repeating.success_32
          64: repeating.success_64
        notes, small window:
          8: small_notes.success_8
          16: small_notes.success_16
          32: small_notes.success_32
          64: small_notes.success_64
        truncation, small window:
          8: small_repeating.success_8
          16: small_repeating.success_16
          32: small_repeating.success_32
          64: small_repeating.success_64
        truncation in bulk:
          8: bulk_repeating.success_8
          16: bulk_repeating.success_16
          32: bulk_repeating.success_32
          64: bulk_repeating.success_64
    - x_label: Rooms
      y_label: Tokens computed, with a prefix cache
      lines:
        notes: {8: notes.computed_8, 16: notes.computed_16, 32: notes.computed_32, 64: notes.computed_64}
        truncation:
          8: repeating.computed_8
          16: repeating.computed_16
          32: repeating.computed_32
          64: repeating.computed_64
        notes, small window:
          8: small_notes.computed_8
          16: small_notes.computed_16
          32: small_notes.computed_32
          64: small_notes.computed_64
        truncation, small window:
          8: small_repeating.computed_8
          16: small_repeating.computed_16
          32: small_repeating.computed_32
          64: small_repeating.computed_64
        truncation in bulk:
          8: bulk_repeating.computed_8
          16: bulk_repeating.computed_16
          32: bulk_repeating.computed_32
          64: bulk_repeating.computed_64
    - x_label: Rooms
      y_label: Tokens read, with no cache
      lines:
        notes: {8: notes.read_8, 16: notes.read_16, 32: notes.read_32, 64: notes.read_64}
        truncation:
          8: repeating.read_8
          16: repeating.read_16
          32: repeating.read_32
          64: repeating.read_64
        notes, small window:
          8: small_notes.read_8
          16: small_notes.read_16
          32: small_notes.read_32
          64: small_notes.read_64
        truncation, small window:
          8: small_repeating.read_8
          16: small_repeating.read_16
          32: small_repeating.read_32
          64: small_repeating.read_64
        truncation in bulk:
          8: bulk_repeating.read_8
          16: bulk_repeating.read_16
          32: bulk_repeating.read_32
          64: bulk_repeating.read_64
