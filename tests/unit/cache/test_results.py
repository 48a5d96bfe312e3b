"""Results that are awkward to copy, and those that must not be stored."""

import copy
import threading
from dataclasses import dataclass
from functools import cached_property
from types import MappingProxyType

import numpy as np
import pytest
from pydantic import BaseModel, ConfigDict, PrivateAttr

from pgfresh import cached
from tests.support.shop import logged


@dataclass(frozen=True)
class Frozen:
    content: object


@dataclass(frozen=True)
class Remembering:
    @cached_property
    def notes(self):
        return []


class Thawed(Frozen):
    """Its own attributes can be set."""


class Model(BaseModel):
    model_config = ConfigDict(frozen=True, extra="allow")
    _notes: list = PrivateAttr(default_factory=list)


@pytest.mark.parametrize(
    ("make", "part"),
    [
        (Remembering, lambda result: result.notes),
        (lambda: Thawed(1), lambda result: vars(result).setdefault("notes", [])),
        (Model, lambda result: result.__pydantic_private__["_notes"]),
        (lambda: Model(more=[]), lambda result: result.more),
        (lambda: np.array([[], None], dtype=object), lambda result: result[0]),
        (lambda: MappingProxyType({"a": []}), lambda result: result["a"]),
        (lambda: [memoryview(b"a"), []], lambda result: result[1]),
    ],
)
def test_what_only_looks_immutable_is_copied(listener, make, part):
    function = cached(listener, "products")(make)
    for _ in range(3):
        notes = part(function())
        assert notes == []
        notes.append(1)
    assert function.stats()["hits"] == 2


def test_a_cycle_of_objects_of_a_local_class_is_copied(listener):
    class Node:
        def __init__(self):
            self.children, self.parent, self.format = [], None, lambda: "text"

    @cached(listener, "products")
    def family():
        parent, child = Node(), Node()
        parent.children, child.parent = [child], parent
        return parent

    first, second = family(), family()
    assert second.children[0].parent is second is not first
    assert (second.format(), family.stats()["hits"]) == ("text", 1)


def test_a_class_may_say_how_it_is_copied(listener):
    class Client:
        def __init__(self):
            self.lock = threading.Lock()

        def __deepcopy__(self, memo):
            return self

    function = cached(listener, "products")(lambda: [Client()])
    assert function()[0] is function()[0]


def test_what_cannot_be_unpickled_fails_no_hit(listener, caplog):
    class Fragile:
        def __setstate__(self, state):
            raise ValueError

    def load():
        fragile = Fragile()
        fragile.content = 1
        return fragile

    function = cached(listener, "products")(load)
    assert [function().content, function().content, function.stats()["size"]] == [1, 1, 0]
    assert "cannot be copied (ValueError)" in logged(caplog)[0]


@pytest.mark.parametrize("copy", [True, False, copy.copy])
@pytest.mark.parametrize(
    ("wrap", "unwrap"),
    [
        (lambda rows: rows, lambda result: result),
        (lambda rows: {"page": (1, rows)}, lambda result: result["page"][1]),
        (Frozen, lambda result: result.content),
    ],
)
def test_an_iterator_is_never_stored(listener, caplog, copy, wrap, unwrap):
    function = cached(listener, "products", copy=copy)(lambda: wrap(iter([1, 2])))
    assert [list(unwrap(function())) for _ in range(2)] == [[1, 2], [1, 2]]
    [warning] = logged(caplog)
    assert "Make a list" in warning
    assert "copy=False" not in warning
