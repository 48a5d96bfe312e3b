"""The settings that `wagtail start` wrote, on PostgreSQL and with the cache that the environment names."""

import os

from mysite.settings.base import *  # noqa: F403
from mysite.settings.base import INSTALLED_APPS, MIDDLEWARE
from psycopg.conninfo import conninfo_to_dict

_server = conninfo_to_dict(os.environ["DATABASE_URL"])
DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.postgresql",
        "NAME": _server.pop("dbname"),
        "OPTIONS": _server,
        "CONN_MAX_AGE": int(os.environ.get("CONN_MAX_AGE", 600)),
    }
}
SECRET_KEY = "only for benchmarks"
ALLOWED_HOSTS = ["*"]
CACHES = {
    "default": {
        "BACKEND": "django.core.cache.backends.locmem.LocMemCache",
        "OPTIONS": {"MAX_ENTRIES": 100_000},
    }
}

_cache = os.environ.get("CACHE", "")
INSTALLED_APPS += [
    "django.contrib.postgres",
    *(["pgfresh.django"] if _cache in ("queries", "pages") else _cache.split()),
]
if _cache == "pages":
    MIDDLEWARE += ["pgfresh.django.PageCacheMiddleware"]
if _cache == "wagtailcache":
    MIDDLEWARE = [
        "wagtailcache.cache.UpdateCacheMiddleware",
        *MIDDLEWARE,
        "wagtailcache.cache.FetchFromCacheMiddleware",
    ]
