"""The options of `cached`, and what it refuses."""

import inspect
import sys
import threading
from contextvars import ContextVar
from dataclasses import dataclass

import pytest

from pgfresh import PgfreshError, cached, invalidate_cache
from tests.support.shop import is_hit, logged
from tests.support.waiting import wait_until


@dataclass(frozen=True)
class Frozen:
    content: object


def test_the_wrapper_looks_like_the_function(listener):
    async def price(sku: str, *, currency: str = "EUR") -> int:
        """The price."""

    wrapper = cached(listener, "products")(price)
    assert inspect.signature(wrapper) == inspect.signature(price)
    assert inspect.iscoroutinefunction(wrapper)
    assert (wrapper.__name__, wrapper.__doc__, wrapper.__wrapped__) == ("price", "The price.", price)


def test_an_annotation_may_name_what_only_a_type_checker_imports(listener):
    """From Python 3.14 on, such a name needs no quotes."""
    annotation, module = "Product" if sys.version_info >= (3, 14) else "'Product'", {}
    exec(f"def price(product: {annotation}) -> {annotation}: return product", module)
    assert cached(listener, "products")(module["price"])(1) == 1


def test_max_entries_stats_and_clear(listener):
    nothing = cached(listener, "products", max_entries=2)(lambda n: None)
    assert [is_hit(nothing, n) for n in (1, 2, 1, 3, 1, 2)] == [False, False, True, False, True, False]
    assert nothing.stats() == {
        "hits": 2,
        "misses": 4,
        "evictions": 2,
        "bypasses": 0,
        "size": 2,
        "max_entries": 2,
        "bytes": pytest.approx(200, abs=199),
        "max_bytes": 256 * 2**20,
        "rechecks": 0,
        "saved": 0,
        "hit_rate": pytest.approx(1 / 3),
        **dict.fromkeys(["audited", "mismatches", "unjudged", "would_save"], 0),
    }
    nothing.clear()
    assert not is_hit(nothing, 2)


@pytest.mark.parametrize("how", ["clear", "invalidate_cache"])
def test_a_load_under_way_does_not_survive(listener, how):
    @cached(listener, "products")
    def price():
        (price.clear if how == "clear" else invalidate_cache)()

    assert [is_hit(price), is_hit(price)] == [False, False]


def test_an_entry_expires_and_so_does_one_made_from_it(listener):
    inner = cached(listener, "products", ttl=0.05)(lambda: object())
    outer = cached(listener, "pages", ttl=600, copy=False)(lambda: inner())
    first = outer()
    wait_until(lambda: outer() is not first)


def test_ignored_arguments_reach_the_function_but_not_the_key(listener):
    price = cached(listener, "products", ignore=["log", "trace"])(
        lambda log, sku, trace=None: log.append(sku)
    )
    log = []
    price(log, 1), price([], 1, trace=object()), price(log, 2)
    assert log == [1, 2]


def test_vary_partitions_the_cache_and_binds_outer_functions(listener, caplog):
    tenant = ContextVar("tenant")
    inner = cached(listener, "products", vary=tenant.get)(lambda: tenant.get())
    careless = cached(listener, "pages")(lambda: inner())
    careful = cached(listener, "pages", vary=tenant.get)(lambda: inner())
    for name in ["ann", "bob", "ann"]:
        tenant.set(name)
        assert careless() == careful() == inner() == name
    assert (careless.stats()["hits"], careful.stats()["hits"]) == (0, 1)
    [warning] = logged(caplog)
    assert "needs vary= too" in warning


def test_bypass_neither_reads_nor_fills_even_for_an_outer_function(listener):
    state = {"testing": False, "price": 10}
    price = cached(listener, "products", bypass=lambda: state["testing"])(lambda: state["price"])
    page = cached(listener, "pages")(lambda: price())
    assert price() == 10
    state.update(testing=True, price=0)
    assert price() == page() == 0
    state.update(testing=False)
    assert price() == page() == 10
    assert price.stats()["bypasses"] == 2


def test_strict_catches_up_once_a_call_with_all_that_it_calls(listener):
    inner = cached(listener, "products")(lambda n: n)
    outer = cached(listener, "pages", strict=True)(lambda: inner(1) + inner(2))
    assert [inner(1), inner(2), outer(), outer(), inner(1)] == [1, 2, 3, 3, 1]
    assert (listener.feed.rounds, outer.stats()["hits"]) == (2, 1)


@pytest.mark.parametrize(
    ("make", "part"),
    [
        (lambda: [1], lambda result: result),
        (lambda: {1}, lambda result: result),
        (lambda: {"a": 1}, lambda result: result),
        (lambda: {"a": [(1, 2)]}, lambda result: result["a"]),
        (lambda: ([1],), lambda result: result[0]),
        (lambda: [Frozen([1])], lambda result: result[0].content),
        (lambda: bytearray(b"a"), lambda result: result),
    ],
)
def test_changing_a_result_changes_no_other(listener, make, part):
    function = cached(listener, "products")(make)
    for _ in range(3):
        result = function()
        assert result == make()
        part(result).clear()
    assert function.stats()["hits"] == 2


@pytest.mark.parametrize(("result", "copy"), [((1, Frozen("a")), True), ([1], False)])
def test_what_needs_no_copy_is_shared(listener, result, copy):
    function = cached(listener, "products", copy=copy)(lambda: result)
    assert function() is function() is result


def test_copy_may_be_a_function(listener):
    function = cached(listener, "products", copy=list)(lambda: [[]])
    first, second, third = function(), function(), function()
    assert first is not second is not third
    assert first[0] is third[0]


def test_what_cannot_be_copied_is_returned_uncached(listener, caplog):
    function = cached(listener, "products")(lambda: [threading.Lock()])
    assert function()[0] is not function()[0]
    [warning] = logged(caplog)
    assert "copy=False" in warning


def rows():
    yield 1


async def tenant(): ...


@pytest.mark.parametrize(
    ("tables", "options", "function", "message"),
    [
        ([], {"scope": "x"}, abs, "needs named tables"),
        (["a b"], {}, abs, "not a table name"),
        (["t"], {"ttl": 0}, abs, "positive number"),
        (["t"], {"max_entries": 0}, abs, "at least 1"),
        (["t"], {"max_bytes": "1 GB"}, abs, "max_bytes must be a whole number"),
        ([["a", "b"]], {}, abs, "an argument of its own"),
        (["t"], {"connection": "x.db()"}, abs, "takes a name"),
        (["t"], {"connection": "self.db"}, abs, "no argument 'self'"),
        (["t"], {"vary": "tenant"}, abs, "plain function"),
        (["t"], {"bypass": tenant}, abs, "plain function"),
        (["t"], {"connection": "db"}, abs, "no argument 'db'. It has: x"),
        (["t"], {"ignore": ["y"]}, abs, "no argument 'y'"),
        (["t"], {"scope": "y"}, abs, "no argument 'y'"),
        (["t"], {"scope": "x", "ignore": "x"}, abs, "part of the key"),
        (["t"], {}, rows, "generator"),
        (["t"], {}, staticmethod(abs), "below @staticmethod"),
    ],
)
def test_mistakes_are_named_when_decorating(listener, tables, options, function, message):
    with pytest.raises(PgfreshError, match=message):
        cached(listener, *tables, **options)(function)


def test_a_url_is_no_listener_and_a_string_no_connection(listener):
    with pytest.raises(PgfreshError, match=r"Listener\(dsn\)"):
        cached("postgresql://", "products")
    with pytest.raises(PgfreshError, match="connection= got a str"):
        cached(listener, "products", connection="db")(lambda db: 1)("text")
