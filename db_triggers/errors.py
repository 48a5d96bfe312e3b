"""The errors that pgfresh raises on purpose."""


class PgfreshError(Exception):
    """Base class. The message is one line that names the cause and the remedy."""


class InputError(PgfreshError, ValueError):
    """An argument, a setting or a file cannot be used as given."""


class UnavailableError(PgfreshError):
    """The database cannot be reached, or refuses the connection."""
