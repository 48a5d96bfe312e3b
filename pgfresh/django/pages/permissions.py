"""Has a hit repeat Django REST framework's checks of single objects.

DRF makes those inside the handler, which a hit skips. But a permission may ask Redis or the clock, so the
page keeps a copy of each object that was checked. That is as fresh as the page, which was read with it.
It also keeps what the handler had set on the view by then, which a permission may use.
"""

import functools
from types import MethodType
from typing import Any, NoReturn

from django.core.exceptions import PermissionDenied
from django.http import Http404
from django.utils.functional import cached_property

from pgfresh.core.refusals import Refusal
from pgfresh.interruptions import raise_if_signalled
from pgfresh.pages.inputs import Inputs, refuse_render, rendering
from pgfresh.pages.page import DENIED
from pgfresh.values.copies import UncopyableError, isolate

_UNCOPYABLE = Refusal("it checks permissions on an object that cannot be copied", label="permission")


class _Unkept:
    """Stands for an attribute that could not be copied. A permission that uses it fails, so the view runs."""

    def __bool__(self) -> NoReturn:
        raise TypeError("The page did not keep this attribute of its view.")

    def __eq__(self, _other: object) -> bool:
        return bool(self)

    __hash__ = None  # type: ignore[assignment]


def follow_object_permissions(inputs: Inputs, view: Any, request: Any) -> None:
    from rest_framework.exceptions import APIException

    check = view.check_object_permissions

    def allows(checked: tuple[object, dict[str, object], list[str]]) -> bool:
        subject, kept, unkept = checked
        vars(view).update(kept | dict.fromkeys(unkept, _Unkept()))
        try:
            check(request, subject)
        except Exception as error:  # a denial, or a sign that it needs more of the handler's work
            raise_if_signalled(error)
            return False
        finally:
            for name in (*kept, *unkept):
                vars(view).pop(name, None)
            vars(view).update((name, before[name]) for name in (*kept, *unkept) if name in before)
        return True

    def check_and_note(_view: object, request: Any, obj: object) -> None:  # DRF's names for its arguments
        # The browsable API also asks as a PUT or a DELETE, only to choose which forms to show.
        counts = request.method == "GET" and rendering() and _can_deny(view, check)
        try:
            if counts:
                inputs.checked.append(isolate((obj, *_set_since(before, view))))
        except UncopyableError:
            refuse_render(_UNCOPYABLE)
        try:
            check(request, obj)
        except (APIException, Http404, PermissionDenied):
            if counts:
                refuse_render(DENIED)  # the view may catch it, and show less
            raise

    inputs.allows, view.check_object_permissions = allows, MethodType(check_and_note, view)
    before = dict(vars(view))


def _set_since(before: dict[str, object], view: object) -> tuple[dict[str, object], list[str]]:
    """The view's new attributes that can be copied, and the names of those that cannot."""
    kept, unkept = {}, []
    for name, value in vars(view).items():
        is_lazy = isinstance(getattr(type(view), name, None), cached_property | functools.cached_property)
        if is_lazy or (name in before and before[name] is value):  # a hit works out a lazy one anew
            continue
        try:
            isolate(value)
            kept[name] = value
        except UncopyableError:
            unkept.append(name)
    return kept, unkept


def _can_deny(view: Any, check: Any) -> bool:
    from rest_framework.permissions import BasePermission

    methods = {getattr(type(each), "has_object_permission", None) for each in view.get_permissions()}
    return check.__module__ != "rest_framework.views" or bool(
        methods - {BasePermission.has_object_permission}
    )
