"""Has a hit repeat Django REST framework's checks of single objects.

DRF makes those inside the handler, which a hit skips. But a permission may ask Redis or the clock, so the
page keeps a copy of each object that was checked. That is as fresh as the page, which was read with it.
It also keeps what the handler had set on the view by then, which a permission may use.
"""

from types import MethodType
from typing import Any

from django.core.exceptions import PermissionDenied
from django.http import Http404

from pgfresh.core.refusals import Refusal
from pgfresh.pages.inputs import Inputs, refuse_render, rendering
from pgfresh.pages.page import DENIED
from pgfresh.values.copies import UncopyableError, isolate

_UNCOPYABLE = Refusal("it checks permissions on an object that cannot be copied", label="permission")


def follow_object_permissions(inputs: Inputs, view: Any, request: Any) -> None:
    from rest_framework.exceptions import APIException

    check, denials = view.check_object_permissions, (APIException, Http404, PermissionDenied)

    def allows(checked: tuple[object, dict[str, object]]) -> bool:
        subject, set_by_handler = checked
        vars(view).update(set_by_handler)
        try:
            check(request, subject)
        except Exception:  # a denial, or a sign that it needs more of the handler's work
            return False
        finally:
            for name in set_by_handler:
                vars(view).pop(name, None)
            vars(view).update((name, before[name]) for name in set_by_handler if name in before)
        return True

    def check_and_note(_view: object, request: Any, obj: object) -> None:  # DRF's names for its arguments
        # The browsable API also asks as a PUT or a DELETE, only to choose which forms to show.
        counts = request.method == "GET" and rendering() and _can_deny(view, check)
        try:
            if counts:
                set_by_handler = {
                    k: v for k, v in vars(view).items() if k not in before or before[k] is not v
                }
                inputs.checked.append(isolate((obj, set_by_handler)))
        except UncopyableError:
            refuse_render(_UNCOPYABLE)
        try:
            check(request, obj)
        except denials:
            if counts:
                refuse_render(DENIED)  # the view may catch it, and show less
            raise

    inputs.allows, view.check_object_permissions = allows, MethodType(check_and_note, view)
    before = dict(vars(view))


def _can_deny(view: Any, check: Any) -> bool:
    from rest_framework.permissions import BasePermission

    methods = {getattr(type(each), "has_object_permission", None) for each in view.get_permissions()}
    return check.__module__ != "rest_framework.views" or bool(
        methods - {BasePermission.has_object_permission}
    )
