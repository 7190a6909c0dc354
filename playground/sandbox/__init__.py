"""Runs untrusted code in a throwaway folder, under limits, forked from warm workers. See docs/sandbox.md.

`pool` and `toolchains` are the caller's side. The other modules run in the worker, whose interpreter may be older than
ours and lack this package, so they use only the standard library and relative imports.
"""

from playground.sandbox.pool import Limits, Result, Sandbox, SandboxError, isolation_problem
from playground.sandbox.toolchains import toolchains

__all__ = ["Limits", "Result", "Sandbox", "SandboxError", "isolation_problem", "toolchains"]
