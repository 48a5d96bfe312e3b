"""The debug toolbar's panel, in a real browser. PGFRESH_TEST_SCREENSHOT names a file for its picture."""

import os
import shutil
import socket
import subprocess
import sys
from contextlib import contextmanager
from urllib.request import urlopen

import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By

from tests.support.pages import DOCS, blocks
from tests.support.waiting import wait_until

[(_, DOCUMENTED)] = blocks((DOCS / "how-to/cache/toolbar.md").read_text())
SITE = {
    "settings.py": f"""
import os
from psycopg.conninfo import conninfo_to_dict

db = conninfo_to_dict(os.environ["DATABASE_URL"])
DATABASES = {{"default": {{"ENGINE": "django.db.backends.postgresql", "NAME": db["dbname"], "OPTIONS": db}}}}
INSTALLED_APPS = ["django.contrib.staticfiles", "debug_toolbar", "shop", "pgfresh.django"]
MIDDLEWARE = ["debug_toolbar.middleware.DebugToolbarMiddleware"]
TEMPLATES = [{{"BACKEND": "django.template.backends.django.DjangoTemplates", "APP_DIRS": True}}]
DEBUG, INTERNAL_IPS, STATIC_URL, SECRET_KEY, ROOT_URLCONF = True, ["127.0.0.1"], "/static/", "x", "shop.urls"
PGFRESH = {{"SHADOW": "SHADOW" in os.environ, "MAX_STALENESS": 30}}
DEBUG_TOOLBAR_CONFIG = {{"IS_RUNNING_TESTS": False}}
{DOCUMENTED}
""",
    "shop/__init__.py": "",
    "shop/models.py": """
from django.db import models

class Maker(models.Model):
    name = models.TextField()

class Product(models.Model):
    price = models.IntegerField()
    added = models.DateField(null=True)
""",
    "shop/urls.py": """
from debug_toolbar.toolbar import debug_toolbar_urls
from django.db import connection
from django.db.models.functions import Now
from django.http import HttpResponse
from django.urls import path
from pgfresh.django import cached, cached_view
from shop.models import Maker, Product

@cached
def makers():
    return list(Maker.objects.values_list("name", flat=True))

@cached
def lowest_price():
    return Product.objects.order_by("price").values_list("price", flat=True).first()

def page(request):
    makers(), Maker.objects.count(), Product.objects.get(id=2), lowest_price()
    Product.objects.filter(added__gt=Now()).exists()
    if "odd" in request.GET:
        connection.cursor().execute("SELECT '<img src=x id=injected>' FROM shop_maker")
    return HttpResponse("<html><body><h1>Shop</h1></body></html>")

@cached_view
def offers(request):
    return HttpResponse(f"<html><body>{makers()} from {Product.objects.get(id=2).price}</body></html>")

urlpatterns = [path("", page), path("offers", offers), *debug_toolbar_urls()]
""",
    "serve.py": """
import django
from django.contrib.staticfiles.handlers import ASGIStaticFilesHandler, StaticFilesHandler
from django.core import asgi, management, wsgi
from django.db import connection

django.setup()
management.call_command("migrate", run_syncdb=True, verbosity=0)
connection.close()
wsgi = StaticFilesHandler(wsgi.get_wsgi_application())
asgi = ASGIStaticFilesHandler(asgi.get_asgi_application())
""",
}


@pytest.fixture(scope="module")
def browser():
    """Given both programs, Selenium downloads none. The browser can resolve no name, so it stays local."""
    options = webdriver.ChromeOptions()
    options.binary_location, driver = shutil.which("chromium") or "", shutil.which("chromedriver")
    assert options.binary_location, "Install chromium."
    assert driver, "Install chromedriver."
    flags = "headless disable-gpu disable-background-networking disable-component-update window-size=1400,640"
    for flag in [*flags.split(), "host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]:
        options.add_argument(f"--{flag}")
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as chrome:
        yield chrome


@contextmanager
def site(folder, dsn, db, server, **variables):
    for name, source in SITE.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(source)
    env = os.environ | {"DATABASE_URL": dsn, "DJANGO_SETTINGS_MODULE": "settings", **variables}
    with socket.create_server(("127.0.0.1", 0)) as port, (folder / "log").open("w+") as log:
        command = [sys.executable, "-m", *server.format(port.fileno()).split()]
        with subprocess.Popen(
            command, pass_fds=[port.fileno()], stdout=log, stderr=log, cwd=folder, env=env
        ) as process:
            try:
                url = f"http://127.0.0.1:{port.getsockname()[1]}/"
                urlopen(url + "static/debug_toolbar/css/toolbar.css", timeout=60).close()
                db.execute("INSERT INTO shop_maker VALUES (1, 'Ahmad')")
                db.execute("INSERT INTO shop_product VALUES (1, 300), (2, 450)")
                yield url
            finally:
                process.terminate()
        log.seek(0)
        assert "Traceback" not in log.read()


def warm(url):
    for _ in range(8):
        urlopen(url, timeout=60).close()


def open_panel(browser, url):
    """Gives the button's text, and the cells of each row."""
    browser.get(url)
    toolbar = browser.find_element(By.ID, "djDebugRoot").shadow_root
    [button] = wait_until(lambda: toolbar.find_elements(By.CSS_SELECTOR, "#djdt-PgfreshPanel a"))
    wait_until(button.is_displayed)
    browser.execute_script("arguments[0].scrollIntoView()", button)
    button.click()
    rows = wait_until(lambda: toolbar.find_elements(By.CSS_SELECTOR, "#PgfreshPanel tbody tr"))
    assert not toolbar.find_elements(By.CSS_SELECTOR, "#injected")
    return button.text, [[cell.text.strip() for cell in row.find_elements(By.TAG_NAME, "td")] for row in rows]


def test_it_shows_hits_misses_and_rechecks_with_their_reasons(browser, tmp_path, dsn, db):
    with site(tmp_path, dsn, db, "gunicorn --threads 4 --keep-alive 0 -b fd://{} serve:wsgi") as url:
        warm(url)
        db.execute("UPDATE shop_product SET price = 475 WHERE id = 2")
        button, rows = open_panel(browser, url)
        if picture := os.environ.get("PGFRESH_TEST_SCREENSHOT"):
            browser.save_screenshot(picture)
        assert "3 hits, 2 misses, 1 recheck, 1 uncached" in button
        written = "There was a write to public.shop_product."
        assert [(outcome, name.split()[-1], why) for outcome, name, why, _ in rows] == [
            ("hit", "makers", ""),
            ("hit", '"shop_maker"', ""),
            ("miss", "21", written),
            ("recheck", "lowest_price", f"{written} Its statements gave the same rows."),
            ("miss", "1", written),
            ("hit", "lowest_price", ""),
            ("uncached", "1", rows[-1][2]),
        ]
        assert "clock" in rows[-1][2]
        assert "<img src=x id=injected>" in open_panel(browser, url + "?odd")[1][-1][1]

        warm(url + "offers")
        [(outcome, name, _, _)] = open_panel(browser, url + "offers")[1]
        assert (outcome, name.startswith("page "), "offers" in name) == ("hit", True, True)
        db.execute("UPDATE shop_product SET price = 500 WHERE id = 2")
        _, rows = open_panel(browser, url + "offers")
        assert [row[0] for row in rows] == ["recheck", "miss", "uncached", "hit", "hit"]
        assert rows[0][2].startswith(written)
        assert "from 500" in browser.find_element(By.TAG_NAME, "body").text


def test_in_shadow_mode_and_under_asgi(browser, tmp_path, dsn, db):
    with site(tmp_path, dsn, db, "uvicorn --lifespan off --fd {} serve:asgi", SHADOW="1") as url:
        warm(url)
        _, rows = open_panel(browser, url)
        assert [row[0] for row in rows] == [*["would hit"] * 6, "uncached"]
        assert {row[2] for row in rows[:-1]} == {"It ran anyway, and gave the same result."}
        warm(url + "offers")
        _, rows = open_panel(browser, url + "offers")
        assert [(row[0], "offers" in row[1]) for row in rows] == [("would hit", n == 0) for n in range(4)]
