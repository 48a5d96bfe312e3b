"""A tenant in a context variable or a thread-local is in the key, with no `vary=`."""

import contextvars
import functools
import sys
import threading
import uuid
from collections import UserDict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import asgiref.local
import django.dispatch
import flask
import pydantic
import pytest
import werkzeug.local

from pgfresh import cached
from pgfresh.core.hit import enclosing_load
from tests.support.shop import is_hit, logged
from tests.support.waiting import wait_until

tenant = contextvars.ContextVar("tenant", default="public")
thread, task, greenlet = threading.local(), asgiref.local.Local(), werkzeug.local.Local()
current = tenant.get
NAME = "tenant"


def enter(name):
    tenant.set(name)
    thread.tenant = task.tenant = greenlet.tenant = name


@pytest.fixture(autouse=True)
def public():
    enter("public")


def helper():
    return [tenant.get() for _ in "1"][0]  # noqa: RUF015 - its code is a function of its own before 3.12


def from_thread(name):
    return getattr(thread, name, None)


def passing_on(function):
    return functools.wraps(function)(lambda: function())


class Tenancy:
    variable = tenant

    @classmethod
    def of_class(cls):
        return cls.variable.get()

    @property
    def name(self):
        return self.of_class()

    def __getitem__(self, _):
        return helper()


class Repository:
    def __init__(self):
        self.own = tenant.get()


class Slotted:
    __slots__ = ("variable",)

    def __init__(self):
        self.variable = tenant


class Context(UserDict):
    def __init__(self):
        pass

    @property
    def data(self):
        return {"tenant": tenant.get()}


class Facade:
    def __getattr__(self, name):
        return getattr(thread, name)


class Filters(pydantic.BaseModel):
    shop: str | None = pydantic.Field(default_factory=tenant.get)


def receiver(**_):
    return tenant.get()


def get_tenancy():
    return tenancy


def tenant_of(state):
    return state.tenant


tenancy, slotted, context, facade = Tenancy(), Slotted(), Context(), Facade()
proxy, handlers = werkzeug.local.LocalProxy(lambda: [tenant.get()]), {"menu": helper}
signal = django.dispatch.Signal()
signal.connect(receiver)
READERS = {
    "directly": lambda: tenant.get(),
    "a bound get": lambda: current(),
    "a helper": lambda: helper(),
    "a decorated helper": passing_on(helper),
    "a default": lambda variable=tenant: variable.get(),
    "a partial": functools.partial(lambda variable: variable.get(), tenant),
    "a class method": lambda: Tenancy.of_class(),
    "a property": lambda: tenancy.name,
    "a subscript": lambda: tenancy[0],
    "a constructor": lambda: Repository().own,
    "a thread-local": lambda: thread.tenant,
    "by a constant's name": lambda: getattr(thread, NAME),
    "by the caller's name": lambda: from_thread("tenant"),
    "a slot": lambda: slotted.variable.get(),
    "a mapping's data": lambda: context["tenant"],
    "a facade": lambda: facade.tenant,
    "an accessor": lambda: get_tenancy().name,
    "passed on": lambda: tenant_of(thread),
    "a dictionary of helpers": lambda: handlers["menu"](),
    "a field's default": lambda: Filters().shop,
    "a signal's receiver": lambda: signal.send(None)[0][1],
    "a proxy": lambda: proxy[0],
    "asgiref's": lambda: task.tenant,
    "werkzeug's": lambda: greenlet.tenant,
}


@pytest.mark.parametrize("way", READERS)
def test_each_tenant_gets_its_own_hits(listener, way):
    read = READERS[way]
    menu = cached(listener, "products")(lambda: read())
    for name in ["public", "public", "acme", None, "public"]:
        enter(name)
        assert menu() == name
        assert is_hit(menu) or is_hit(menu)


def test_a_method_that_asks_its_ignored_self(listener):
    class Menus:
        source = tenancy

        @cached(listener, "products", ignore="self")
        def menu(self):
            return self.source.name

    for name in ["public"] * 3 + ["acme"]:
        enter(name)
        assert Menus().menu() == name


def test_a_subclass_that_is_called_later_is_searched_too(listener):
    class Menus:
        @cached(listener, "products", ignore="self")
        def menu(self, day):
            return self.owner()

        def owner(self):
            return "nobody"

    class OwnMenus(Menus):
        def owner(self):
            return tenant.get()

    assert Menus().menu(1) == "nobody"
    for name in ["public"] * 3 + ["acme"]:
        enter(name)
        assert OwnMenus().menu(2) == name


def test_flasks_g_counts_by_the_attributes_that_are_named(listener):
    app, menu = flask.Flask(__name__), cached(listener, "products")(lambda: flask.g.shop)
    for name in ["public"] * 3 + ["acme"]:
        with app.app_context():
            flask.g.shop, flask.g.client = name, object()
            assert menu() == name
    assert menu.stats()["hits"] == 1


def test_an_object_that_fails_the_search_does_not_fail_the_call(listener, caplog):
    class Unhashable(type):
        __hash__ = None

    odd = Unhashable("Odd", (), {"price": 5})()
    price = cached(listener, "products")(lambda: odd.price)
    assert (price(), is_hit(price)) == (5, False)
    assert "vary=" in logged(caplog)[0]


def test_a_lazy_object_is_not_made(listener):
    class Lazy:
        __dict__ = property(lambda _: made.append(1))

    made, lazy = [], Lazy()
    menu = cached(listener, "products")(lambda: lazy is not None)
    assert (menu(), is_hit(menu), made) == (True, True, [])


def test_a_hit_does_not_call_the_function_behind_a_proxy(listener):
    connections = []
    database = werkzeug.local.LocalProxy(lambda: connections.append(1) or "tea")
    menu = cached(listener, "products")(lambda: database.upper())
    assert (menu(), is_hit(menu), connections) == ("TEA", True, [1])


def test_a_helper_that_is_imported_as_the_function_runs(listener, tmp_path, monkeypatch, request):
    (tmp_path / "late_tenancy.py").write_text("import threading\nstate = threading.local()")
    monkeypatch.syspath_prepend(tmp_path)
    request.addfinalizer(lambda: sys.modules.pop("late_tenancy"))

    @cached(listener, "products")
    def menu():
        from late_tenancy import state

        return getattr(state, "shop", None)

    assert (menu(), menu(), is_hit(menu)) == (None, None, True)
    sys.modules["late_tenancy"].state.shop = "acme"
    assert menu() == "acme"


async def test_a_function_inherits_the_variables_of_those_that_it_calls(listener):
    functions = [cached(listener, "products")(helper)]

    @cached(listener, "products")
    async def page():
        return functions[0]()

    for name in ["public"] * 4 + ["acme"] * 2:
        enter(name)
        assert await page() == name
    assert page.stats()["hits"] == 2


def test_a_function_that_sets_the_tenant_for_another_is_cached(listener):
    menu = cached(listener, "products")(helper)

    @cached(listener, "products")
    def menu_of(name):
        context = contextvars.copy_context()
        context.run(tenant.set, name)
        return context.run(menu)

    assert [menu_of(name) for name in ["acme", "other"] * 4] == ["acme", "other"] * 4
    assert is_hit(menu_of, "acme")


@pytest.mark.parametrize("fails", [False, True])
def test_a_tenant_that_waits_for_anothers_first_load_does_not_take_it(listener, fails, monkeypatch):
    monkeypatch.setattr("pgfresh.core.memo.FAILURE_PATIENCE", -1)
    loading = threading.Event()

    @cached(listener, "products")
    def menu():
        if not loading.is_set():
            loading.set()
            wait_until(lambda: enclosing_load().joined)
            if fails:
                raise LookupError(tenant.get())
        return tenant.get()

    with ThreadPoolExecutor() as pool:
        pool.submit(menu)
        assert loading.wait(10)
        assert pool.submit(lambda: enter("acme") or menu()).result() == "acme"


def test_a_value_counts_by_its_content(listener):
    @dataclass
    class Shop:
        name: str

    menu = cached(listener, "products")(lambda: tenant.get().name)
    tenant.set(shop := Shop("acme"))
    assert (menu(), menu(), is_hit(menu)) == ("acme", "acme", True)
    shop.name = "other"
    assert menu() == "other"


def test_one_that_cannot_be_compared_ends_caching_and_is_named(listener, caplog):
    menu = cached(listener, "products")(lambda: id(tenant.get()))
    tenant.set(object())
    assert not any(is_hit(menu) for _ in range(4))
    [warning] = logged(caplog)
    assert "the context variable 'tenant'" in warning
    assert "vary=" in warning


def test_what_it_does_not_name_costs_no_hit(listener):
    menu = cached(listener, "products")(lambda: thread.tenant)
    hits = []
    for _ in range(3):
        thread.request = object()
        tenant.set(uuid.uuid4())
        hits.append(is_hit(menu))
    assert hits == [False, False, True]


@pytest.mark.parametrize("vary", [None, lambda: None])
def test_a_request_id_ends_the_hits_with_a_warning_unless_vary_takes_over(listener, caplog, vary):
    menu = cached(listener, "products", vary=vary)(lambda: bool(tenant.get()))
    for _ in range(30):
        tenant.set(uuid.uuid4())
        menu()
    assert menu.stats()["hits"] == (29 if vary else 0)
    assert ["context variable" in each for each in logged(caplog)] == ([] if vary else [True])
