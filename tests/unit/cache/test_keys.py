"""Calls share an entry exactly when the function cannot tell them apart."""

import datetime as dt
import enum
import itertools
import re
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import PureWindowsPath
from types import SimpleNamespace
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from pydantic import BaseModel
from werkzeug.datastructures import MultiDict

from pgfresh import cached
from tests.support.shop import is_hit, logged


class Size(enum.IntEnum):
    SMALL = 1


@dataclass
class Box:
    content: object


class Form(BaseModel):
    size: object = 1
    _note: object = None


class Text(str):
    pass


@dataclass(unsafe_hash=True)
class Account:
    id: int
    admin: bool = field(compare=False)


def with_note(value, note):
    setattr(value, "_note", note)  # noqa: B010
    return value


def couple(name):
    one = Box(None)
    one.content = [name, Box(one)]
    return one


def distinct_values():
    noon = dt.datetime(2024, 1, 1, 12, tzinfo=dt.UTC)
    naive = noon.replace(tzinfo=None)
    return [
        *(1, True, 1.0, Decimal(1), Decimal("1.0"), Size.SMALL, "1", b"1", bytearray(b"1"), UUID(int=1)),
        *(0.0, -0.0, float("nan"), None, int, (int, 1), (), [], {}, set(), (1,), [1], (True,), {1}, {1.0}),
        *({"a": 1}, {"a": True}, {1: "a"}, {True: "a"}, {"a": 1, "b": 1}, {"b": 1, "a": 1}, [("a", 1)]),
        *([[1]], [[1.0]], Box(1), Box(True), Form(), Form(size=1), Form(size=True)),
        *(noon, noon.astimezone(dt.timezone(dt.timedelta(hours=1))), noon.date()),
        *(naive, naive.replace(fold=1), noon.replace(tzinfo=ZoneInfo("Europe/London")), dt.timedelta(1)),
        *(range(0), range(1, 1), slice(1), PureWindowsPath("a"), PureWindowsPath("A"), re.compile("a")),
        *(np.array([1]), np.array([[1]]), np.array([1.0]), np.int64(1), {"a": 1}.keys(), {"b": 1}.keys()),
        *(with_note(Box(1), 1), with_note(Box(1), 2), with_note(Text("1"), 1), with_note(Text("1"), 2)),
        *(
            with_note(Form(), 1),
            Account(1, admin=True),
            Account(1, admin=False),
            couple("ann"),
            couple("bob"),
        ),
        *(MultiDict([("a", 1), ("a", 2)]), MultiDict([("a", 1), ("a", 3)])),
    ]


@pytest.fixture
def count():
    return itertools.count().__next__


def test_equal_values_of_other_types_are_kept_apart_and_found_again(listener, count):
    number = cached(listener, "products")(lambda value: count())
    expected = list(range(len(distinct_values())))
    assert [number(value) for value in distinct_values()] == expected
    assert [number(value) for value in distinct_values()] == expected


def test_positional_and_named_arguments_do_not_blend(listener, count):
    number = cached(listener, "products")(lambda *args, **kwargs: count())
    assert [number(("a", 1)), number(a=1), number("a", 1), number(a=True), number()] == [0, 1, 2, 3, 4]
    assert number(a=1, b=2) == number(b=2, a=1)


def test_every_spelling_of_one_call_shares_an_entry(listener):
    @cached(listener, "products")
    def echo(type, /, key, n=5, *rest, sorted=(), **more):  # noqa: A002
        return type, key, n, rest, sorted, more

    results = [echo(1, 2), echo(1, 2, 5), echo(1, n=5, key=2), echo(1, 2, sorted=())]
    assert results == 4 * [(1, 2, 5, (), (), {})]
    assert echo.stats()["misses"] == 1
    assert echo(1, 2, 3, 4, sorted=5, type=6) == (1, 2, 3, (4,), 5, {"type": 6})
    with pytest.raises(TypeError, match=r"echo.*'key'"):
        echo(1)


def test_changing_an_argument_afterwards_does_not_change_its_key(listener):
    total, numbers = cached(listener, "products")(lambda numbers: sum(numbers)), [1]
    assert total(numbers) == 1
    numbers.append(2)
    assert (total(numbers), total([1])) == (3, 1)


def test_a_sentinel_default_needs_no_value(listener):
    unset = object()
    given = cached(listener, "products")(lambda value=unset: value is not unset)
    assert [given(), given(()), given()] == [False, True, False]


@pytest.mark.parametrize(
    "value", [object(), [object()], Box(print), iter(()), (loop := [], loop.append(loop))]
)
def test_a_value_known_only_by_identity_runs_uncached(listener, value, count, caplog):
    price = cached(listener, "products")(lambda shop: count())
    page = cached(listener, "pages")(lambda: price(value))
    assert [price(value), price(value), page(), page(), price(1), price(1)] == [0, 1, 2, 3, 4, 4]
    assert price.stats()["bypasses"] == 4
    [warning] = logged(caplog)
    assert re.search(r"argument 'shop' .*ignore=", warning)


def test_a_method_must_say_that_self_does_not_matter(listener, caplog):
    class Shop:
        @cached(listener, "products")
        def forgetful(self): ...

        @cached(listener, "products", ignore="self")
        def price(self, sku):
            return sku * 2

        @classmethod
        @cached(listener, "products")
        def name(cls):
            return cls.__name__

    class Outlet(Shop):
        pass

    assert not any(is_hit(Shop.forgetful, shop) for shop in [Shop()] * 2)
    assert re.search(r"Shop\.forgetful: its argument 'self' .*ignore=", logged(caplog)[0])
    assert [Shop().price(1), Shop().price(sku=1)] == [2, 2]
    assert Shop().price.stats()["hits"] == 1
    assert [Shop.name(), Outlet.name()] == ["Shop", "Outlet"]


def test_an_argument_that_holds_the_connection_counts_by_all_else(listener, count, caplog):
    class Repository:
        def __init__(self, tenant):
            self.work, self.tenant = SimpleNamespace(session=None), [tenant]

        @cached(listener, "products", connection="self.work.session")
        def price(self):
            return count()

        @cached(listener, "products", connection="self.work.session", ignore="self")
        def currency(self):
            return count()

    ann = Repository("ann")
    assert [ann.price(), Repository("ann").price(), Repository("bob").price()] == [0, 0, 1]
    ann.work.language = "de"
    assert [ann.price(), ann.price()] == [2, 2]
    ann.log = object()
    assert [ann.price(), ann.price(), ann.currency(), Repository("bob").currency()] == [3, 4, 5, 5]
    [warning] = logged(caplog)
    assert "argument 'self'" in warning
