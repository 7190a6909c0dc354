question: Do per-head and per-expert blocks matter, and what does QK-clip do?
claim: Orthogonalising each head and each expert apart gives a lower loss than taking whole matrices.
finding: >-
  Orthogonalising each head and each expert apart lowers the loss a little: {0} nats. At a rate that makes attention
  logits explode, QK-clip changes it by {4}.
reading: >-
  Heads and experts apart gain about 0.01 nats over whole matrices. Ten seeds cannot say how that divides between the
  two. At the high rate, QK-clip keeps the largest logit under 200 or so where it would reach thousands, and the loss is
  lower. The clip acts after a step, so the next step's logits can pass its threshold.
planted: >-
  The last two arms have six times the tuned rate and no weight decay, so that attention logits explode within 200
  steps.
limits: >-
  Gate and up are apart in every arm. All three kinds of block use the rate that was tuned for per-head, per-expert
  blocks, which may favour those. Muon's step has the same RMS for every shape, which is what lets them share it. The
  model has four heads and one layer of eight experts. It trains in fp32, where a huge logit does less harm than in bf16.

base: bases/text.yaml
budget: {pretrain.lr: 2.4e-2}
seeds: [11, 12, 13, 14, 15, 16, 17, 18, 19, 20]

measure: val_loss
beside: [max.max_logit]

arms:
  whole: {optimizer.per_head: false, optimizer.algorithm: 'joined_experts.py:joined'}
  per_expert: {optimizer.per_head: false}
  per_head_and_expert: {}
  # A threshold that is never reached turns the clip off, and still logs the largest logit.
  high_rate_no_clip: {pretrain.lr: 0.15, optimizer.weight_decay: 0, optimizer.qk_clip: 1e30}
  high_rate_clip: {pretrain.lr: 0.15, optimizer.weight_decay: 0, optimizer.qk_clip: 100}

effects:
  - {of: per_head_and_expert - whole, expect: lower}
  - {of: per_expert - whole, expect: lower}
  - {of: per_head_and_expert - per_expert, expect: lower}
  - {of: high_rate_clip - high_rate_no_clip, measure: max.max_logit, expect: lower}
  - {of: high_rate_clip - high_rate_no_clip, expect: lower}

labels: {val_loss: "Validation loss, in nats", max_logit: Largest attention logit}
plot:
  curve: max_logit
  series:
    x_label: 'Blocks: 1 whole, 2 by expert, 3 by head too'
    lines: {tuned rate: {1: whole, 2: per_expert, 3: per_head_and_expert}}
