"""The agent: its chat format, tools, loop, notes and hints."""
