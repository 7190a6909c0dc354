"""Kimi K2.5's architecture at any size, with its sampler and its Hugging Face weight map.

Shapes in this package: B rows of T tokens (N = B·T in all), H hidden width, V vocabulary, E experts, k of them active.
"""
