"""The agent: its loop, context, notes, tools, hints and rewards, and the engine that samples its turns."""
