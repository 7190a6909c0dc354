"""The shell tool, which `agent.tools=[shell]` adds to the coding environment."""

from playground.agent.coding import CodingEnvironment


def shell(environment: CodingEnvironment, command: str) -> str:
    """Run a shell command in the repository, with no network. Files' contents last, but not modes or links."""
    before = environment.files
    result = environment.grader.shell(environment.task, before, command)
    environment.files = result.files
    environment.changes.append({path: new for path, new in result.files.items() if new != before.get(path)})
    ending = "[timed out]" if result.timed_out else f"[exit status {result.status}]" if result.status else ""
    names = ", ".join(map(repr, result.dropped[:8])) + ", ..." * (len(result.dropped) > 8)
    dropped = f"[not kept, since links and build products last for one command: {names}]" if names else ""
    return "\n".join(filter(None, [result.output.rstrip("\n"), dropped, ending])) or "ok"
