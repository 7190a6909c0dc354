"""The one exception that stands for bad input."""


class InputError(ValueError):
    """Something that the user gave us is wrong. The message names the file, the line or key, and the cure."""
