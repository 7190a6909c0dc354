question: What do experts buy at equal active size?
claim: A mixture of experts reaches a lower loss than a dense model with as many active parameters.
finding: >-
  On a short run over text, experts buy nothing that we can see: {0} nats against a dense model of equal active size.
reading: >-
  A null result. At this size and length, experts buy no loss that five seeds can see. Both ways of balancing reduce the
  imbalance, the auxiliary loss more at these untuned rates, and neither shows in the loss. The `capacity` study has a task
  on which parameters do bind.
limits: >-
  Both layers have either one MLP of width 96, or a shared expert and 2 of 8 routed ones of width 32. The routers add
  1,536 parameters. So short a run is limited by its steps more than by its parameters, which is where
  experts have least to give. One rate was the best of three on seed 100, for the dense model and for a model with one
  layer of experts. The bias's rate and the auxiliary loss's weight are the usual ones, and were not tuned.

base: bases/text.yaml
budget: {pretrain.lr: 2.4e-2, model.dense_layers: 0, model.dense_width: 96}
seeds: [1, 2, 3, 4, 5]

measure: val_loss
beside: [imbalance]
measures:
  imbalance: load.py:imbalance

arms:
  dense: {model.dense_layers: 2}
  bias: {balance.bias_rate: 1e-3, balance.loss_weight: 0}
  auxiliary_loss: {balance.bias_rate: 0, balance.loss_weight: 1e-2}
  no_balancing: {balance.bias_rate: 0, balance.loss_weight: 0}

effects:
  - {of: bias - dense, expect: lower}
  - {of: bias - auxiliary_loss, expect: lower}
  - {of: bias - no_balancing}
  - {of: bias - no_balancing, measure: imbalance, expect: lower}
  - {of: auxiliary_loss - no_balancing, measure: imbalance, expect: lower}

labels:
  val_loss: Validation loss, in nats
  imbalance: Imbalance of the experts' load
  bias: experts with bias
  auxiliary_loss: experts with auxiliary loss
  no_balancing: experts with no balancing
