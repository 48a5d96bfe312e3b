"""The errors that pgfresh raises on purpose."""


class PgfreshError(Exception):
    """Base class. The message is one line that names the cause and the remedy."""


class InputError(PgfreshError, ValueError):
    """An argument, a setting or a file cannot be used as given."""


class UnavailableError(PgfreshError):
    """The database cannot be reached, or refuses the connection."""


class MisconfiguredError(UnavailableError):
    """The database answers, but trying again will not help until someone changes something."""


def first_line(error: BaseException) -> str:
    """A foreign error's message, cut to fit into one of ours."""
    lines = str(error).strip().splitlines()
    return lines[0].rstrip(".") if lines else type(error).__name__
