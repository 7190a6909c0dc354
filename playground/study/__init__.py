"""Ablations: every arm of a study on every seed, and what the paired differences show."""
