"""The exceptions that end a command without a traceback."""


class InputError(ValueError):
    """Something that the user gave us is wrong. The message names the file, the line or key, and the cure."""


class Stopped(Exception):
    """The run was asked to stop, and has saved a checkpoint."""
