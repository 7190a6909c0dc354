"""The exceptions that end a command without a traceback."""

from playground.common.terminal import printable


class InputError(ValueError):
    """Something that the user gave us is wrong. The message names the file, the line or key, and the cure."""

    def __str__(self) -> str:
        return printable(super().__str__())  # it may quote a task or a model


class Stopped(Exception):
    """The run was asked to stop, and has saved a checkpoint."""
