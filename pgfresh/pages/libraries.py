"""Hooks in the libraries through which a view can read the clock or a file, or leave an effect."""

import sys
from collections.abc import Callable
from functools import wraps
from typing import Any

from pgfresh.core.given import Name
from pgfresh.core.refusals import Refusal
from pgfresh.pages.inputs import CREDENTIALS, refuse_render, rendering

_SIGNS = Refusal(
    "it signs something with the time, or checks the age of a signature",
    "Do that in middleware or a dependency, which run at each hit.",
    "credentials",
)
_SENDS = Refusal(
    "it sends mail or queues a task, which a hit would skip",
    "Do that in middleware or a dependency, which run at each hit.",
    "effect",
)

Hook = Callable[..., Any]


def _refusing(refusal: Refusal) -> Hook:
    def hook(original: Hook, *args: Any, **kwargs: Any) -> Any:
        refuse_render(refusal)
        return original(*args, **kwargs)

    return hook


def _unsign(original: Hook, signer: object, value: object, max_age: object = None) -> Any:
    if max_age is not None:
        refuse_render(_SIGNS)
    return original(signer, value, max_age)


def _load_template(original: Hook, environment: Any, *args: Any, **kwargs: Any) -> Any:
    template = original(environment, *args, **kwargs)
    is_file = template.filename not in (None, "<template>")
    if environment.auto_reload and is_file and (inputs := rendering()):
        inputs.ask(Name("file", template.filename))
    return template


# A module, the class in it if any, a function, and what is called in its place.
_waiting: list[tuple[str, str, str, Hook]] = [
    ("django.core.signing", "TimestampSigner", "unsign", _unsign),
    ("django.core.signing", "TimestampSigner", "timestamp", _refusing(_SIGNS)),
    ("django.contrib.auth.tokens", "PasswordResetTokenGenerator", "_now", _refusing(_SIGNS)),
    ("itsdangerous.timed", "TimestampSigner", "get_timestamp", _refusing(_SIGNS)),
    ("jwt.api_jwt", "PyJWT", "_validate_exp", _refusing(CREDENTIALS)),
    ("jose.jwt", "", "_validate_exp", _refusing(CREDENTIALS)),
    ("jinja2.environment", "Environment", "_load_template", _load_template),
    ("smtplib", "SMTP", "sendmail", _refusing(_SENDS)),
    ("django.core.mail.message", "EmailMessage", "send", _refusing(_SENDS)),
    ("django.core.mail.backends.base", "BaseEmailBackend", "__init__", _refusing(_SENDS)),
    ("django.tasks.backends.base", "BaseTaskBackend", "validate_task", _refusing(_SENDS)),  # as it enqueues
    ("celery.app.base", "Celery", "send_task", _refusing(_SENDS)),
    ("celery.app.task", "Task", "apply_async", _refusing(_SENDS)),
    ("dramatiq.actor", "Actor", "send_with_options", _refusing(_SENDS)),
    ("huey.api", "Huey", "enqueue", _refusing(_SENDS)),
    ("rq.queue", "Queue", "create_job", _refusing(_SENDS)),
]


def hook_imported() -> None:
    """Call this before each render. A page needs a second, which sees what the first imported."""
    for hook in list(_waiting):
        module, owner, name, replacement = hook
        found = getattr(sys.modules.get(module), owner, None) if owner else sys.modules.get(module)
        if found is not None and hasattr(found, name):
            patch(found, name, replacement)
            if hook in _waiting:
                _waiting.remove(hook)


def patch(owner: object, name: str, hook: Hook) -> None:
    """Calls `hook` in place of a class's or a module's function, with that as its first argument."""
    original = getattr(owner, name)
    setattr(owner, name, wraps(original)(lambda *args, **kwargs: hook(original, *args, **kwargs)))
