"""Muon: momentum, orthogonalised one head or one expert at a time.

polar.py      Newton-Schulz, which brings a matrix's singular values close to 1
blocks.py     which matrices a parameter holds, and batching them by shape
optimizer.py  the update rule, with AdamW for the parameters that Muon does not take
"""

from playground.muon.optimizer import Muon
from playground.muon.polar import newton_schulz, quintics

__all__ = ["Muon", "newton_schulz", "quintics"]
