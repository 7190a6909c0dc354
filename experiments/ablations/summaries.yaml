question: Does training the note matter?
claim: Giving a note's tokens the episode's advantage makes the notes better, and more tasks are solved.
finding: >-
  An episode's reward improves the notes that the agent writes to itself. With flawed notes planted, training them
  changes success by {0}.
reading: >-
  An episode's reward does reach its notes. Left out of the loss, the flawed notes do worse than truncation. Trained,
  they beat it. They still trail a context that holds everything when sampling, but match it greedily, and read little
  more than half as many tokens.
planted: >-
  The agent walks a one-way corridor of 4 to 16 rooms, and at its end says the code that one room showed. A context
  holds 6 rooms. Each of the script's notes loses the code half the time. The arms without notes have no such
  flaw. Every arm has a warm start and RL under its own rule, and the two arms with notes share their warm start.
limits: >-
  The flaw is in the notes alone, so the size of the effect is ours. The study tests whether an episode's reward reaches
  its notes, and not how good unplanted notes are. `stop` cannot finish a long corridor, and under `truncate` an early
  code leaves the context for good. A truncating agent could repeat the code in every turn, but ours was never shown
  that. The arms have equal steps and episodes, not equal tokens.

base: bases/summaries.yaml
seeds: [1, 2, 3, 4, 5]

measure: success
beside: [success_greedy, input_tokens_per_task]

arms:
  stop: {agent.overflow: stop}
  truncate: {agent.overflow: truncate}
  warm_start_notes: {rl.train_notes: false}
  trained_notes: {}
  long_context: {agent.overflow: stop, agent.context: 160}

effects:
  - {of: trained_notes - warm_start_notes, expect: higher}
  - {of: trained_notes - truncate, expect: higher}
  - {of: trained_notes - stop, expect: higher}
  - {of: trained_notes - long_context}
  - {of: warm_start_notes - truncate}

labels: {success: Share of tasks solved}
plot: {curve: success}
