"""Kimi K2.5's architecture at any size, with switches for other families, a sampler and Hugging Face's formats.

Shapes in this package: B rows of T tokens (N = B·T in all), H hidden width, V vocabulary, E experts, k of them active.
"""
