"""Whether two results hold the same. Equality would not do: Django's objects are equal by primary key."""

import pickle
from contextlib import suppress

from pgfresh.interruptions import raise_if_signalled
from pgfresh.values.digests import digest_of
from pgfresh.values.keys import UnkeyableError, freeze_mapped


def are_same(one: object, other: object) -> bool | None:
    """`None` if that cannot be told."""
    with suppress(UnkeyableError):
        return freeze_mapped([], "", one) == freeze_mapped([], "", other)
    if (first := digest_of(one)) and (second := digest_of(other)):
        return first == second
    try:
        # Objects that lead back to themselves. Their pickles may differ even where they hold the same.
        return pickle.dumps(one) == pickle.dumps(other) or None
    except Exception as error:  # an object's own methods may raise anything
        raise_if_signalled(error)
        return None
