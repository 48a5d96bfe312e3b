"""The one SQL test of whether the entity `e` may be shown, which search, reading and listing share."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from retrieval.filters import OneOf, Range, Restriction
from retrieval.pins import Pin
from retrieval.schema import content_hash

# NULL hides the entity. It is written so because the planner then expects nearly every one to pass.
_IN_STEP_WITH_ITS_SOURCE = """CASE (SELECT kb_source_states()) ->> e.source WHEN 'withheld' THEN NULL
    WHEN 'queued' THEN nullif(kb_is_queued(e.id), true) ELSE false END IS NOT NULL"""
PUBLISHED = "e.status = 'published' AND NOT EXISTS (SELECT FROM kb_blocked b WHERE b.entity_id = e.id)"
VISIBLE = f"{PUBLISHED} AND {_IN_STEP_WITH_ITS_SOURCE}"
# Containment can use the index on attributes, but the planner and each row try every value in turn.
MAX_CONTAINED = 256


def visible(restriction: Restriction, parameters: dict[str, Any]) -> str:
    """Adds the values that the test needs to `parameters`, as the other functions here do."""
    return " AND ".join([VISIBLE, *admitting(restriction, parameters)])


def admitting(restriction: Restriction, parameters: dict[str, Any]) -> Iterator[str]:
    """The restriction's own tests."""
    yield from _of_types(restriction, "e", parameters)
    for number, test in enumerate(restriction.filters):
        name = f"filter{number}"
        if isinstance(test, Range):
            parameters[name] = content_hash(test.name)
            yield (
                f"EXISTS (SELECT FROM kb_ordinal o WHERE o.entity_id = e.id "
                f"AND o.name = CAST(:{name} AS uuid) AND {_in_range(test, name, parameters)})"
            )
        else:
            yield _one_of(test, "e", name, parameters)


def may_admit(restriction: Restriction, pin: Pin | None, parameters: dict[str, Any]) -> str:
    """Whether the row `q` of `kb_backlog` could pass once it is synced.

    Its numbers and dates have no index yet and are slow to find, so only the pin's ranges are tested.
    """
    tests = []
    for number, test in enumerate(restriction.filters):
        name = f"queued{number}"
        if isinstance(test, OneOf):
            tests.append(_one_of(test, "q", name, parameters))
        elif pin and test in pin.tests:
            parameters[name] = test.name
            tests.append(
                f"EXISTS (SELECT FROM kb_ordinals(q.attributes) o WHERE o.name = :{name} "
                f"AND {_in_range(test, name, parameters)})"
            )
    passes = f"(q.attributes IS NULL OR {' AND '.join(tests) or 'true'})"
    return " AND ".join([*_of_types(restriction, "q", parameters), passes])


def json_path(path: Sequence[str]) -> str:
    return f"lax $.{'.'.join(map(json.dumps, path))}"


def _of_types(restriction: Restriction, row: str, parameters: dict[str, Any]) -> Iterator[str]:
    if restriction.entity_types is not None:
        parameters["types"] = list(restriction.entity_types)
        yield f"{row}.entity_type = ANY (CAST(:types AS text[]))"


def _in_range(test: Range, name: str, parameters: dict[str, Any]) -> str:
    """Of the number or date `o`."""
    conditions = ["o.is_date" if test.is_date else "NOT o.is_date"]
    for number, (sign, bound) in enumerate(test.bounds):
        parameters[f"{name}_{number}"] = bound
        conditions.append(f"o.value {sign} CAST(:{name}_{number} AS numeric)")
    return " AND ".join(conditions)


def _one_of(test: OneOf, row: str, name: str, parameters: dict[str, Any]) -> str:
    few = len(test.values) * sum(2 ** len(path) for path in test.paths) <= MAX_CONTAINED
    return (_contains if few else _among)(test, row, name, parameters)


def _contains(test: OneOf, row: str, name: str, parameters: dict[str, Any]) -> str:
    parameters[name] = [
        held for path in test.paths for value in test.values for held in _holders(path, value)
    ]
    # Not by way of text[], which a generic plan would parse again for each row.
    return f"{row}.attributes @> ANY (CAST(:{name} AS jsonb[]))"


def _holders(path: Sequence[str], value: str) -> Iterator[str]:
    """Each object that has the value at this path, where any step may also be a list."""
    for inner in _holders(path[1:], value) if path[1:] else [value]:
        yield f"{{{json.dumps(path[0])}: {inner}}}"
        yield f"{{{json.dumps(path[0])}: [{inner}]}}"


def _among(test: OneOf, row: str, name: str, parameters: dict[str, Any]) -> str:
    parameters[name] = f"[{','.join(test.values)}]"
    lookups = []
    for number, path in enumerate(test.paths):
        parameters[f"{name}_{number}"] = f"{json_path(path)}[*]"
        jsonpath = f"(SELECT CAST(CAST(:{name}_{number} AS text) AS jsonpath))"
        lookups.append(f"SELECT jsonb_path_query({row}.attributes, {jsonpath})")
    # IS TRUE keeps the planner from making a join of it, so that the values are hashed once for all rows.
    accepted = f"SELECT jsonb_array_elements(CAST(CAST(:{name} AS text) AS jsonb))"
    held = " UNION ALL ".join(lookups)
    return f"EXISTS (SELECT FROM ({held}) AS held (value) WHERE (held.value IN ({accepted})) IS TRUE)"
