"""A project with an alias for each way to reach PostgreSQL. The tests set its environment."""

import os
import sys

if os.environ.get("DRIVER") == "psycopg2":
    sys.modules["psycopg"] = None
    import django.db.backends.postgresql.base  # noqa: F401

    del sys.modules["psycopg"]

from psycopg.conninfo import conninfo_to_dict


def database(variable="DATABASE_URL", options=None, **more):
    parts = conninfo_to_dict(os.environ[variable])
    named = {key.upper(): parts.pop(key, "") for key in ("user", "password", "host", "port")}
    engine = "django.db.backends.postgresql"
    return {
        "ENGINE": engine,
        "NAME": parts.pop("dbname"),
        "OPTIONS": parts | (options or {}),
        **named,
        **more,
    }


DATABASES = {"default": database(CONN_MAX_AGE=None, ATOMIC_REQUESTS=True)}
if "OTHER_URL" in os.environ:
    DATABASES |= {
        "other": database("OTHER_URL"),
        "lite": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"},
        "checked": database(CONN_MAX_AGE=None, CONN_HEALTH_CHECKS=True),
        "unstreamed": database(DISABLE_SERVER_SIDE_CURSORS=True),
        "manual": database(AUTOCOMMIT=False),
        "tenants": database(ENGINE="tenants"),
    }
    if os.environ.get("DRIVER") != "psycopg2":
        from psycopg import ClientCursor

        DATABASES |= {
            "bound": database(options={"server_side_binding": True}),
            "pooled": database(options={"pool": {"min_size": 1, "max_size": 1}}),
            "plain": database(options={"cursor_factory": ClientCursor}),
        }
if "REPLICA_URL" in os.environ:
    DATABASES |= {
        "replica": database("REPLICA_URL"),
        "mirror": database("REPLICA_URL", TEST={"MIRROR": "default"}),
        "elsewhere": database("REPLICA_URL", {"options": "-c search_path=other"}),
    }
if "POOLED_URL" in os.environ:
    DATABASES["assuming"] = database("POOLED_URL", {"assume_role": os.environ["ROLE"]})

INSTALLED_APPS = ["django.contrib.sessions", "shop", "ledger", "pgfresh.django"]
if "ASSETS" in os.environ:
    INSTALLED_APPS += ["django.contrib.contenttypes", "assets"]
ROOT_URLCONF = "shop.urls"
ALLOWED_HOSTS = ["*"]
SECRET_KEY = "only for tests"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
TENANT_LIMIT_SET_CALLS = True
