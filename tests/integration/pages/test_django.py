"""Runs each test in `support/page_site/checks`. Select one with `-k`."""

from pathlib import Path

import pytest

from tests.support.remote import names_in, remote

SITE = Path(__file__).parents[2] / "support" / "page_site"
CHECKS = [file for file in sorted((SITE / "checks").glob("*.py")) if file.stem != "fixtures"]


@pytest.fixture(scope="module")
def run(databases):
    url = databases.create()
    with remote(
        SITE, "-p", "checks.fixtures", *CHECKS, DJANGO_SETTINGS_MODULE="settings", DATABASE_URL=url
    ) as run:
        yield run
    databases.drop(url)


@pytest.mark.parametrize("name", names_in(*CHECKS))
def test_pages(run, name):
    run(name)
