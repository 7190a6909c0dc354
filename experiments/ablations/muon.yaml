question: Does Muon beat AdamW, per token and per second?
claim: Muon reaches a lower validation loss than AdamW, for the same tokens and for the same time.
finding: >-
  Muon beats AdamW. Its validation loss differs by {0} nats for the same tokens, and by {1} when AdamW gets a quarter
  more.
reading: >-
  Muon is clearly ahead for the same tokens, and still ahead of an AdamW that is given a quarter more. That longer run
  takes about as long as Muon or longer, so the lead holds per second too. Polar Express cannot be told apart from the
  classic coefficients.
limits: >-
  The runs last 200 steps, and an optimizer's lead early in training can shrink later. The rate is all that was tuned
  for each optimizer: on seed 100, from six values for AdamW and three for each Muon, with the best inside each range.
  The model's shape, its first weights and the schedule were chosen with Muon. `adamw_longer` has a quarter more steps,
  to pay for Newton-Schulz. Times come from a machine that was running two jobs at once.

base: bases/text.yaml
seeds: [1, 2, 3, 4, 5]

measure: val_loss
beside: [train_seconds]

arms:
  adamw: {optimizer.algorithm: adamw, pretrain.lr: 4.2e-3}
  adamw_longer: {optimizer.algorithm: adamw, pretrain.lr: 4.2e-3, pretrain.steps: 250}
  classic: {optimizer.coefficients: classic, pretrain.lr: 2.4e-2}
  polar_express: {optimizer.coefficients: polar_express, pretrain.lr: 2.4e-2}

effects:
  - {of: polar_express - adamw, expect: lower}
  - {of: polar_express - adamw_longer, expect: lower}
  - {of: polar_express - adamw_longer, measure: train_seconds}
  - {of: polar_express - classic, expect: lower}

labels:
  val_loss: Validation loss, in nats
  loss: Training loss
  adamw: AdamW
  adamw_longer: AdamW (longer)
  classic: Muon (classic)
  polar_express: Muon (Polar Express)
plot: {curve: loss, x: [tokens, seconds]}
