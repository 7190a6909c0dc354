question: When do experts pay?
claim: Once there is more to remember than a dense model can hold, experts recall more for the same active parameters.
finding: >-
  Experts pay when there is more to remember than a dense model holds. At equal active size they raise the share of a
  random text that is recalled by {0}, and are still ahead by {1} if the dense model trains three times as long.
reading: >-
  Experts add next to nothing while the text fits the narrow model, and little in a run too short to fill either. On the
  longest text they recall far more, and almost as much as the wide model, which takes over twice the FLOPs. Steps still
  matter there, but tripling them does not let the narrow model catch up.
planted: >-
  The text is 750, 1,500 or 3,000 random letters of 6 bits each, and is scored on itself, so all that counts is memory.
  The one layer has a shared expert and 2 of 16 routed ones, each of width 16. In their place, the `narrow` model has
  one MLP with as many active parameters, router included, and the `wide` one has as many in all. Runs take 300 steps of
  1,024 letters, or 100 if `short` and 900 if `long`.
limits: >-
  This measures memory and not generalisation, in a model of hidden size 16. Equal active parameters are not equal time.
  Rates of 0.04, 0.08 and 0.16 were tried on seed 100 alone. All three models tried at least two of them at 1,500 and
  4,500 letters, with MLPs 6 narrower than here, and 0.08 was the best or within about 0.01 of it. At 3,000 letters only
  `narrow` and the short runs were tuned. The long run's rate was the better of two at 4,500. Only the narrow model has
  a long run, so `experts` against `wide` compares them at equal steps, and not what each could hold in the end. The
  narrow model is not yet full after 900 steps. A later check, on seed 100 alone and at the same rate, found its recall
  levelling off: 0.70 after 2,700 steps and 0.75 after 8,100. There the experts had 0.82 after 300 and 0.97 after 900.

base: bases/capacity.yaml
seeds: [11, 12, 13, 14, 15]

measure: recalled
beside: [val_loss, active_parameters, parameters]
measures:
  recalled: bases/capacity_text.py:recalled

arms:
  narrow_3000: &narrow {model.dense_layers: 1, model.dense_width: 54}
  experts_3000: {}
  wide_3000: &wide {model.dense_layers: 1, model.dense_width: 278}

  narrow_1500: {<<: *narrow, generator: &some "bases/capacity_text.py:by_heart(letters=1500)"}
  experts_1500: {generator: *some}
  wide_1500: {<<: *wide, generator: *some}

  narrow_750: {<<: *narrow, generator: &few "bases/capacity_text.py:by_heart(letters=750)"}
  experts_750: {generator: *few}
  wide_750: {<<: *wide, generator: *few}

  narrow_short: {<<: *narrow, pretrain.steps: 100}
  experts_short: {pretrain.steps: 100, pretrain.lr: 16e-2}
  narrow_long: {<<: *narrow, pretrain.steps: 900}

effects:
  - of: experts_3000 - narrow_3000
    expect: higher
    label: Experts against a dense model of equal active size, at 3,000 letters
  - of: experts_3000 - narrow_long
    expect: higher
    label: The same, if the dense model takes three times the steps
  - {of: experts_1500 - narrow_1500, expect: higher}
  - {of: experts_750 - narrow_750}
  - of: experts_3000 - narrow_3000 - experts_short + narrow_short
    expect: higher
    label: The experts' gain after 300 steps, less after 100
  - {of: narrow_long - narrow_3000}
  - {of: experts_3000 - wide_3000}

labels: {recalled: Share of letters recalled}
plot:
  series:
    - x_label: Letters to learn in 300 steps
      y_label: Share of letters recalled
      lines:
        dense, equal active size: {750: narrow_750, 1500: narrow_1500, 3000: narrow_3000}
        experts: {750: experts_750, 1500: experts_1500, 3000: experts_3000}
        dense, equal total size: {750: wide_750, 1500: wide_1500, 3000: wide_3000}
    - x_label: Steps on 3,000 letters
      y_label: Share of letters recalled
      lines:
        dense, equal active size: {100: narrow_short, 300: narrow_3000, 900: narrow_long}
        experts: {100: experts_short, 300: experts_3000}
