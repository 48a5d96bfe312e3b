"""Arbitrary nested values, changed after the call: none shares a key, and no change reaches a caller."""

import copy
import itertools
from collections import OrderedDict, deque, namedtuple
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pydantic import BaseModel

from pgfresh import cached

Pair = namedtuple("Pair", "left right")


@dataclass
class Open:
    content: object


@dataclass(frozen=True)
class Frozen:
    content: object


@dataclass(slots=True)
class Slotted:
    content: object


class Model(BaseModel):
    content: object


@dataclass
class Entity:
    """Equal to any other, as ORM objects with one primary key are."""

    content: object

    def __eq__(self, other):
        return isinstance(other, Entity)

    def __hash__(self):
        return 1


HOLDERS = (Open, Frozen, Slotted, Model, Entity, SimpleNamespace)
# Few values, many of them equal, so that near misses are common.
atoms = st.sampled_from([None, 0, 1, True, False, 0.0, -0.0, 1.0, "", "1", b"1"])
leaves = atoms | st.one_of(
    st.builds(bytearray, st.sampled_from([b"", b"1"])),
    st.builds(np.ones, st.sampled_from([1, (1, 1), 200]), st.sampled_from(["int64", "float64"])),
    st.sets(st.integers(0, 2), max_size=2),
)


def containers(parts):
    some = st.lists(parts, max_size=3)
    named = st.dictionaries(atoms, parts, max_size=3)
    return st.one_of(
        *(some, some.map(tuple), some.map(deque), named, named.map(OrderedDict)),
        st.builds(Pair, parts, parts),
        parts.map(lambda part: [part, part]),
        *(st.builds(holder, content=parts) for holder in HOLDERS),
    )


values = st.recursive(leaves, containers, max_leaves=8)
seeded = settings(max_examples=100, suppress_health_check=list(HealthCheck))


def parts_of(value):
    if isinstance(value, HOLDERS):
        return [value.content]
    if isinstance(value, dict):
        return list(value.values())
    return list(value) if isinstance(value, list | tuple | deque) else []


def walk(value):
    return [value, *(inner for part in parts_of(value) for inner in walk(part))]


def change(part):
    """Whether it could be changed."""
    if isinstance(part, list | deque | bytearray):
        part.append(7)
    elif isinstance(part, dict):
        part[len(part), 7] = 7
    elif isinstance(part, set):
        part.add(7 + len(part))
    elif isinstance(part, np.ndarray):
        part += 7
    elif isinstance(part, HOLDERS) and not isinstance(part, Frozen):
        part.content = [part.content]
    else:
        return False
    return True


def described(value):
    """Everything about it but which of its parts are one object."""
    return [(type(part), outline(part)) for part in walk(value)]


def outline(part):
    if isinstance(part, np.ndarray):
        return part.shape, part.dtype.name, part.tobytes()
    if isinstance(part, dict | set):
        return repr(sorted(part) if isinstance(part, set) else list(part))
    return len(parts_of(part)) or repr(part)


def aliases(value):
    mutable = [id(part) for part in walk(value) if isinstance(part, list | dict | Open | np.ndarray)]
    return [mutable.index(identity) for identity in mutable]


@seeded
@given(st.lists(values, min_size=2, max_size=3))
def test_a_call_gets_the_result_of_its_own_argument(listener, arguments):
    describe = cached(listener, "products", copy=False)(described)
    for argument in arguments:
        assert describe(argument) == described(argument)
        hits = describe.stats()["hits"]
        describe(copy.deepcopy(argument))
        assert describe.stats()["hits"] == hits + 1

    for argument in arguments:
        original = copy.deepcopy(argument)
        for part in walk(argument):
            if change(part):
                assert describe(argument) == described(argument)
        assert describe(original) == described(original)


@seeded
@given(values)
def test_no_change_to_a_result_reaches_another(listener, value):
    expected, loads = (described(value), aliases(value)), itertools.count()
    load = cached(listener, "products")(lambda: (next(loads), value))
    for _ in range(3):
        number, result = load()
        assert (number, (described(result), aliases(result))) == (0, expected)
        for part in walk(result):
            change(part)
