"""A site whose views read all that a page can depend on. The tests set its environment."""

import os

from psycopg.conninfo import conninfo_to_dict

_server = conninfo_to_dict(os.environ["DATABASE_URL"])
DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.postgresql",
        "NAME": _server.pop("dbname"),
        "OPTIONS": _server,
        "CONN_MAX_AGE": int(os.environ.get("CONN_MAX_AGE", "600")),
        "CONN_HEALTH_CHECKS": "LISTENER_URL" in os.environ,
        "ATOMIC_REQUESTS": True,
    }
}
PGFRESH = {"MAX_STALENESS": 30}
if "LISTENER_URL" in os.environ:
    PGFRESH = {"LISTENERS": {"default": os.environ["LISTENER_URL"]}, "MAX_STALENESS": 0.5}

INSTALLED_APPS = [
    *(f"django.contrib.{name}" for name in ("auth", "contenttypes", "sessions", "messages")),
    "news",
    "pgfresh.django",
]
MIDDLEWARE = [
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.locale.LocaleMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "news.middleware.Visitors",
    "pgfresh.django.PageCacheMiddleware",
]
PAGES = {
    "plain": "{{ headline }} {{ footer }}",
    "user": "{{ headline }} {{ user.username }} {{ perms.news.add_story }}",
    "form": "{{ headline }} {% csrf_token %} {{ request.GET.echo }}",
    "messages": "{{ headline }} {% for message in messages %}{{ message }}{% endfor %}",
}
_PROCESSORS = [
    "django.template.context_processors.request",
    "django.contrib.auth.context_processors.auth",
    "django.contrib.messages.context_processors.messages",
]
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "OPTIONS": {
            "loaders": [("django.template.loaders.locmem.Loader", PAGES)],
            "context_processors": _PROCESSORS,
        },
    }
]
ROOT_URLCONF = "news.urls"
ALLOWED_HOSTS = ["*"]
SECRET_KEY = "only for tests"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
LANGUAGES = [("en", "English"), ("de", "German")]
REST_FRAMEWORK = {"DEFAULT_RENDERER_CLASSES": ["rest_framework.renderers.JSONRenderer"]}
