question: When does a hint teach more than a penalty on the same turn?
claim: Where the right action is seldom sampled, a hint that names it teaches faster than a penalty on the same turn.
finding: >-
  A hint's words pay when the right action is seldom sampled. Naming it changes the error rate during training by {0}
  against a penalty on the same turn, and by {2} if no demonstration shows it. A hint that only narrows the choice to
  four tools loses to that penalty where the action is rare: {8}.
reading: >-
  A hint that names the answer beats the better turn penalty where the right tool is rarely or never shown, or where the
  habits are many. With few habits and a tool that is often shown, the two cannot be told apart. The forward KL learns
  faster still, most of all where the tool is never shown, though its weight was also larger. A hint that only lists the
  tools never beats the better turn penalty, and loses to it unless the tool is never shown, where neither learns.
planted: >-
  The queues of `horizon`, with 16 jobs. There are 8 kinds of moved job, or 32 in the arms that end in `many`. The
  demonstrations call the new tool often (40%), rarely (5%) or never. Every arm is told which turns were wrong. The
  `centred` penalty subtracts the group's mean at that job, and the `raw` one does not. The `name` hint is the right
  tool. The `list` hint has Cursor's form: it lists the four tools that the job may use, of which one is right. Both use
  the reverse KL, and `forward` is `name` with the forward KL.
limits: >-
  Those of `horizon` hold here too. The list differs from job to job, where Cursor's lists all the agent's tools, and it
  comes with no penalty that could tell its four tools apart. The centred penalty is not run where the new tool is never
  shown, since a fault that the whole group shares gives it no signal. The teacher follows a list less well than a name.
  On seed 101 it gave a named tool a probability of 0.97. A list raised its four tools from 0.42 to 0.86 where the right
  one is often shown, from 0.03 to 0.73 where rarely, and from 0.001 to 0.64 where never. The raw penalty's size and the
  weights of `list` and `forward` were not tuned, and that of `name_never` was the better of two.

base: bases/horizon.yaml
budget: {rl.steps: 20, rl.groups: 3} # 192 jobs a step
seeds: [11, 12, 13, 14, 15, 16, 17, 18, 19, 20]

measure: errors
beside: [moved_errors, last_errors]
measures:
  errors: bases/horizon_credit.py:error_rate
  moved_errors: bases/horizon_credit.py:error_rate(only_moved=True)
  last_errors: bases/horizon_credit.py:error_rate(steps='rl-000020')

arms:
  centred_often: &centred
    rl.lr: 8e-3
    rl.advantage: bases/horizon_credit.py:turn_penalty(cost=30, centred=True)
  raw_often: &raw
    rl.lr: 4e-3
    rl.advantage: bases/horizon_credit.py:turn_penalty(cost=30, centred=False)
  name_often: &name
    rl.lr: 8e-3
    feedback.weight: 5
    feedback.writers: ["bases/horizon_credit.py:names_tool"]
  list_often: &list
    rl.lr: 4e-3
    feedback.weight: 5
    feedback.writers: ["bases/horizon_credit.py:lists_tools"]

  centred_rarely: {<<: *centred, rl.lr: 8e-3, generator: &rarely "bases/horizon_queue.py:queues(shown='rarely')"}
  raw_rarely: {<<: *raw, rl.lr: 8e-3, generator: *rarely}
  name_rarely: {<<: *name, rl.lr: 8e-3, generator: *rarely}
  list_rarely: {<<: *list, rl.lr: 4e-3, generator: *rarely}

  centred_many: {<<: *centred, rl.lr: 4e-3, generator: &many "bases/horizon_queue.py:queues(habits=32)"}
  raw_many: {<<: *raw, rl.lr: 4e-3, generator: *many}
  name_many: {<<: *name, rl.lr: 8e-3, generator: *many}

  raw_never: {<<: *raw, rl.lr: 8e-3, generator: &never "bases/horizon_queue.py:queues(shown='never')"}
  name_never: {<<: *name, rl.lr: 16e-3, generator: *never, feedback.weight: 0.5}
  list_never: {<<: *list, rl.lr: 4e-3, generator: *never}

  forward_rarely: {<<: *name, rl.lr: 8e-3, generator: *rarely, feedback.weight: 30, feedback.forward_kl: 1}
  forward_never: {<<: *name, rl.lr: 16e-3, generator: *never, feedback.weight: 30, feedback.forward_kl: 1}

effects:
  - of: name_rarely - raw_rarely
    expect: lower
    label: Naming the tool against a turn penalty, if it is rarely shown
  - {of: name_rarely - centred_rarely, expect: lower}
  - {of: name_never - raw_never, expect: lower}
  - {of: name_often - centred_often, expect: lower}
  - {of: name_many - centred_many, expect: lower}
  - {of: name_many - raw_many, expect: lower}
  - of: name_many - centred_many - name_often + centred_often
    expect: lower
    label: Name against centred, with 32 habits less with 8
  - {of: list_often - centred_often, expect: lower}
  - {of: list_rarely - raw_rarely, expect: lower}
  - {of: list_never - raw_never, expect: lower}
  - {of: name_rarely - list_rarely, expect: lower}
  - {of: forward_rarely - name_rarely, expect: lower}
  - {of: forward_never - name_never, expect: lower}

labels: {errors: Share of jobs done wrong during RL}
plot:
  series:
    - x_label: Demonstrations that show the right tool, %
      y_label: Share of jobs done wrong during RL
      lines:
        centred turn penalty: {5: centred_rarely, 40: centred_often}
        raw turn penalty: {0: raw_never, 5: raw_rarely, 40: raw_often}
        hint names the tool: {0: name_never, 5: name_rarely, 40: name_often}
        the same, forward KL: {0: forward_never, 5: forward_rarely}
        hint lists the tools: {0: list_never, 5: list_rarely, 40: list_often}
    - x_label: Habits to break
      y_label: Share of jobs done wrong during RL
      lines:
        centred turn penalty: {8: centred_often, 32: centred_many}
        raw turn penalty: {8: raw_often, 32: raw_many}
        hint names the tool: {8: name_often, 32: name_many}
