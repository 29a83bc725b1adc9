"""The errors that reach users as one message, never as a traceback."""


class NextbarError(Exception):
    """Something that the user can put right. The message names the cause and the remedy."""
