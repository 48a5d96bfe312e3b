"""The code blocks of the testing guide and a Django site under gevent, run as small projects."""

import json
import os
import re
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.request import urlopen

from pgfresh import Watch, install_sql
from tests.support.waiting import wait_until

PAGE = (Path(__file__).parents[2] / "docs/how-to/cache/testing.md").read_text()
# Each block names its file in its first line.
BLOCKS = dict(re.findall(r"```python\n# (.+?)\n(.*?)```", PAGE, re.DOTALL))

GEVENT_SITE = {
    "settings.py": """
import os
from psycopg.conninfo import conninfo_to_dict

DATABASE_URL = os.environ["DATABASE_URL"]
options = conninfo_to_dict(DATABASE_URL)
engine = "django.db.backends.postgresql"
DATABASES = {"default": {"ENGINE": engine, "NAME": options.pop("dbname"), "OPTIONS": options}}
INSTALLED_APPS = ["shop"]
""",
    "shop/__init__.py": "",
    "shop/models.py": """
from django.db import models

class Product(models.Model):
    sku = models.TextField(primary_key=True)
    price = models.IntegerField()
""",
    "shop/prices.py": """
from django.conf import settings
from pgfresh import Listener, cached
from shop.models import Product

listener = Listener(settings.DATABASE_URL)

@cached(listener, "shop_product")
def price(sku):
    return Product.objects.values_list("price", flat=True).get(sku=sku)
""",
    "site_wsgi.py": """
import gevent
from django.conf import settings
from django.core.wsgi import get_wsgi_application
from django.http import JsonResponse
from django.urls import path

settings.ROOT_URLCONF, settings.ALLOWED_HOSTS, settings.SECRET_KEY = __name__, ["*"], "test"
application = get_wsgi_application()
from shop.models import Product
from shop.prices import listener, price

def view(request):
    listener.catch_up()
    return JsonResponse({"price": price("tea"), "products": Product.objects.count(), **price.stats()})

def busy(request):
    # This sleep lets no other greenlet run, and outlasts the lease of a listener that is one.
    gevent.monkey.get_original("time", "sleep")(1.2)
    return JsonResponse({"serving": listener.status().serving})

urlpatterns = [path("", view), path("busy", busy)]
""",
}

APP = """
import os
from sqlalchemy import create_engine, make_url, text
from sqlalchemy.orm import Session
from pgfresh import Listener
from pgfresh import cached

engine = create_engine(make_url(os.environ["DATABASE_URL"]).set(drivername="postgresql+psycopg"))
listener = Listener(os.environ["DATABASE_URL"])
current = {}

def read(source, sku):
    query = text("SELECT price FROM products WHERE sku = :sku").bindparams(sku=sku)
    if isinstance(source, Session):
        return source.scalar(query)
    with source.connect() as connection:
        return connection.scalar(query)

price = cached(listener, "products", connection="source")(read)

@cached(listener, "products")
def ambient_price(sku):
    return read(current["session"], sku)
"""
ROLLING_BACK = """
import pytest
from sqlalchemy import text
from app import ambient_price, current, price

def add_cocoa(session, cents):
    session.execute(text("INSERT INTO products VALUES ('cocoa', :cents)"), {"cents": cents})
    session.commit()

@pytest.mark.parametrize("cents", [1, 2])
def test_passed(session, cents):
    assert price(session, "cocoa") is None
    add_cocoa(session, cents)
    assert price(session, "cocoa") == cents

@pytest.mark.parametrize("cents", [1, 2])
def test_ambient(session, cents):
    current["session"] = session
    add_cocoa(session, cents)
    assert ambient_price("cocoa") == cents
"""


def project(folder, files, dsn):
    """Writes the files, and gives the options for a process that runs them."""
    for name, source in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(source)
    settings = {
        "DATABASE_URL": dsn,
        "DJANGO_SETTINGS_MODULE": "settings",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    }
    return {"cwd": folder, "env": os.environ | settings}


def run(folder, files, dsn, *arguments):
    options = project(folder, files, dsn)
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **options)


def test_django_under_gunicorn_with_gevent(tmp_path, dsn, db):
    db.execute("CREATE TABLE shop_product AS SELECT 'tea' AS sku, 450 AS price")
    for statement in install_sql(Watch("shop_product")):
        db.execute(statement)
    # By name, so that the listener needs a look-up, which gevent patches too.
    site = project(tmp_path, GEVENT_SITE, dsn.replace("127.0.0.1", "localhost"))

    with socket.create_server(("127.0.0.1", 0)) as port, (tmp_path / "log").open("w+") as log:
        command = [sys.executable, "-m", "gunicorn", "-k", "gevent", "-b", f"fd://{port.fileno()}"]
        url = f"http://127.0.0.1:{port.getsockname()[1]}/"

        def get(path=""):
            return json.loads(urlopen(url + path, timeout=60).read())

        with subprocess.Popen(
            [*command, "site_wsgi"], pass_fds=[port.fileno()], stderr=log, **site
        ) as server:
            try:
                wait_until(lambda: get()["hits"])
                for cents in (475, 500):
                    db.execute("UPDATE shop_product SET price = %s", [cents])
                    with ThreadPoolExecutor(8) as clients:
                        assert {page["price"] for page in clients.map(get, 16 * [""])} == {cents}
                assert get()["hits"] > 16
                assert get("busy")["serving"]
            finally:
                server.terminate()
        log.seek(0)
        assert "Traceback" not in log.read()


def test_a_suite_that_rolls_back(tmp_path, dsn, db):
    db.execute("CREATE TABLE products AS SELECT 'tea' AS sku, 0 AS price")
    for statement in install_sql(Watch("products")):
        db.execute(statement)
    files = {"app.py": APP, "test_rolls_back.py": ROLLING_BACK, "test_commits.py": BLOCKS["test_commits.py"]}

    def suite(conftest):
        return run(
            tmp_path, files | {"conftest.py": conftest}, dsn, "-m", "pytest", "-q", "-pno:ddtrace"
        ).stdout

    for conftest in (BLOCKS["conftest.py"], BLOCKS["conftest.py"] + BLOCKS["conftest.py, continued"]):
        shown = suite(conftest)
        assert re.search(r"^5 passed", shown, re.MULTILINE), shown
