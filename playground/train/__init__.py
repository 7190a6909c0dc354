"""Where batches come from: pretraining, the warm start and RL."""
