"""The settings that `wagtail start` wrote, on PostgreSQL and with the cache that the environment names."""

import os

from mysite.settings.base import *  # noqa: F403
from mysite.settings.base import INSTALLED_APPS
from psycopg.conninfo import conninfo_to_dict

_server = conninfo_to_dict(os.environ["DATABASE_URL"])
DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.postgresql",
        "NAME": _server.pop("dbname"),
        "OPTIONS": _server,
        "CONN_MAX_AGE": int(os.environ.get("CONN_MAX_AGE", 600)),
        "ATOMIC_REQUESTS": bool(os.environ.get("ATOMIC_REQUESTS")),
    }
}
INSTALLED_APPS += ["django.contrib.postgres", *os.environ.get("CACHE_APP", "").split()]
SECRET_KEY = "only for benchmarks"
ALLOWED_HOSTS = ["*"]

_memory = {"BACKEND": "django.core.cache.backends.locmem.LocMemCache", "OPTIONS": {"MAX_ENTRIES": 100_000}}
_redis = {"BACKEND": "django.core.cache.backends.redis.RedisCache", "LOCATION": os.environ.get("REDIS_URL")}
# Wagtail's own use of the default cache stays in memory for every contender.
CACHES = {"default": _memory, "queries": _redis if _redis["LOCATION"] else _memory | {"LOCATION": "queries"}}
CACHALOT_CACHE = "queries"
