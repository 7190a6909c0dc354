"""Kimi K2.5's architecture at any size, with switches for other families, a sampler and Hugging Face's formats.

Read transformer.py, moe.py and attention.py, and then sampler.py. A formula under `@fast_path(kernel)` says what its
kernel in `kernels/` computes, and a test holds the two together. To run your own version of it, delete the decorator.

Shapes in this package: B rows of T tokens (N = B·T in all), H hidden width, V vocabulary, E experts, k of them active.
"""
