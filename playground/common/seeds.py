"""Randomness as a function of position, so that no draw depends on timing, order or the number of ranks."""

import hashlib


def seed_at(*position: int | str) -> int:
    """A 63-bit seed for a position such as (run seed, "rl", step, episode)."""
    digest = hashlib.blake2b(repr(position).encode(), digest_size=8).digest()
    return int.from_bytes(digest) >> 1
