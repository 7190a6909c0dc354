"""Muon: momentum, orthogonalised one head or one expert at a time.

A matrix's gradient is dominated by a few directions. Muon sets every singular value of the update near 1, so that
the rare directions learn as fast as the common ones. For each (m, n) block W with gradient G (Liu et al., 2025):

    M ← μ M + (1 − μ) G
    D = μ M + (1 − μ) G                       with Nesterov, and else M
    O = 0.2 √max(m, n) · NewtonSchulz(D)      U Vᵀ of D = U S Vᵀ, at the size of AdamW's update
    W ← (1 − lr · weight_decay) W − lr · O

Read optimizer.py for that rule, blocks.py for O, polar.py for Newton-Schulz, and sharded.py for O on many ranks.
`model/groups.py` says which blocks our model has.
"""

from playground.muon.optimizer import Muon
from playground.muon.polar import newton_schulz, quintics

__all__ = ["Muon", "newton_schulz", "quintics"]
