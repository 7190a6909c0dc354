"""The shell tool, which `agent.tools=[shell]` adds to the coding environment."""

from playground.agent.coding import CodingEnvironment


def shell(environment: CodingEnvironment, command: str) -> str:
    """Run a shell command in the repository, with no network. Changes to its files last, and nothing else does."""
    before = environment.files
    result = environment.grader.shell(environment.task, before, command)
    environment.files = result.files
    environment.changes.append({path: new for path, new in result.files.items() if new != before.get(path)})
    ending = "[timed out]" if result.timed_out else f"[exit status {result.status}]" if result.status else ""
    return "\n".join(filter(None, [result.output.rstrip("\n"), ending])) or "ok"
