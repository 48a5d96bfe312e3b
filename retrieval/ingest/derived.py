"""A durable cache for costly steps, shared through Postgres by every process and machine."""

import asyncio
import json
import logging
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, NamedTuple
from uuid import UUID

from sqlalchemy.ext.asyncio import AsyncEngine

from db_triggers.errors import InputError
from retrieval.ingest.document import MAX_KEY, check_name, storable
from retrieval.repo import derived
from retrieval.repo.derived import Miss
from retrieval.repo.engine import transaction
from retrieval.schema import content_hash

logger = logging.getLogger("pgfresh")

FORMAT_VERSION = 1
MAX_VALUE_BYTES = 1_000_000
MAX_KIND = 100
# Room for a key and a heading, within what an index entry can hold.
MAX_SUBJECT = MAX_KEY + 100


class Derived(NamedTuple):
    value: Any
    miss: Miss | None
    """Why it had to be computed, or `None` if it was stored."""


def fingerprint(configuration: Mapping[str, Any]) -> UUID:
    return content_hash(_json([FORMAT_VERSION, configuration], "A step's configuration", sort_keys=True))


class DerivedValues:
    """The stored values of one step, by the content that they came from and the step's configuration."""

    def __init__(self, engine: AsyncEngine, kind: str, configuration: Mapping[str, Any]) -> None:
        check_name("kind", kind, MAX_KIND)
        self._engine = engine
        self.kind = kind
        self._configuration = fingerprint(configuration)

    async def read(self, subjects: Mapping[UUID, str | None]) -> dict[UUID, Derived]:
        clipped = {key: _clip(subject) for key, subject in subjects.items()}
        async with transaction(self._engine) as connection:
            rows = await derived.read(connection, self.kind, self._configuration, clipped)
        return {key: Derived(value and json.loads(value), miss) for key, (value, miss) in rows.items()}

    async def write(self, values: Mapping[UUID, tuple[str | None, str]]) -> None:
        small = {k: (_clip(subject), v) for k, (subject, v) in values.items() if len(v) <= MAX_VALUE_BYTES}
        if len(small) < len(values):
            logger.warning(
                "A result of the step %r is over %d bytes as JSON, so it is not stored. Split its input.",
                self.kind,
                MAX_VALUE_BYTES,
            )
        if small:
            async with transaction(self._engine) as connection:
                await derived.write(connection, self.kind, self._configuration, small)


class DerivedStep:
    """What `KnowledgeBase.derived` gives to users: one step's values, computed at most once for a content."""

    def __init__(self, values: DerivedValues) -> None:
        self._values = values

    async def get_or_compute(
        self, content: str, compute: Callable[[], Awaitable[Any]], *, subject: str | None = None
    ) -> Derived:
        """`compute` gives anything that JSON can hold.

        `subject` says what the content belongs to, such as a document's key. It only serves to tell
        changed content from new.
        """
        key = content_hash(content)
        [found] = (await self._values.read({key: subject})).values()
        if found.miss is None:
            return found
        encoded = _json(await compute(), f"The result of the step {self._values.kind!r}")
        await self._values.write({key: (subject, encoded)})
        return Derived(json.loads(encoded), found.miss)  # as a later hit will give it


async def compute_many(
    step: DerivedValues, work: Mapping[UUID, tuple[str, Callable[[], Any]]]
) -> dict[UUID, Any]:
    """For a step so quick that it is stored a batch at a time. `work` holds each subject and function."""
    found = await step.read({key: subject for key, (subject, _) in work.items()})
    computed = await asyncio.to_thread(lambda: {key: work[key][1]() for key in work if found[key].miss})
    await step.write({key: (work[key][0], json.dumps(value)) for key, value in computed.items()})
    return {key: computed.get(key, found[key].value) for key in work}


def _clip(subject: str | None) -> str | None:
    return subject and storable(subject)[:MAX_SUBJECT]


def _json(value: Any, what: str, *, sort_keys: bool = False) -> str:
    try:
        return json.dumps(value, allow_nan=False, sort_keys=sort_keys)
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(
            f"{what} cannot be stored as JSON ({error}). Use lists, dicts, text and numbers."
        ) from None
