"""The watch that each model's table should have, by the `PGFRESH` setting. No I/O."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from django.apps import apps
from django.db import router

from db_triggers.errors import InputError
from db_triggers.names import TableName
from pgfresh.django.options import EVERY_APP, Options
from pgfresh.tables import tables_of

# Each read of a session carries the current time, so none would ever hit.
_ONLY_BY_NAME = {"django.contrib.sessions"}


class ModelTable(NamedTuple):
    label: str
    name: TableName
    keys: list[str] | None
    """The columns of its primary and foreign keys, unless it is left out."""
    left_out: str | None
    """Why it should have no watch, if so."""


def model_tables(alias: str, options: Options) -> list[ModelTable]:
    found: dict[TableName, ModelTable] = {}
    for model in apps.get_models(include_auto_created=True):
        meta = _meta(model)
        if meta.proxy or not router.allow_migrate_model(alias, model):
            continue
        keys = [*meta.pk_fields, *(field for field in meta.local_concrete_fields if field.is_relation)]
        name, left_out = _table_of(model, options)
        table = ModelTable(meta.label, name, None if left_out else [key.column for key in keys], left_out)
        # Of several models over one table, the one that manages it decides.
        if table.name not in found or meta.managed:
            found[table.name] = table
    return list(found.values())


def reasons_by_name(options: Options) -> dict[str, str | None]:
    """Why each table is left out, or `None` if it should have a watch somewhere. It asks no router."""
    models = apps.get_models(include_auto_created=True)
    tables = [_table_of(model, options) for model in models if not _meta(model).proxy]
    watched = {table.name: None for table, left_out in tables if not left_out}
    return {table.name: left_out for table, left_out in tables} | watched


def unknown_labels(options: Options) -> Iterator[str]:
    known = {EVERY_APP, *(name.lower() for app in apps.get_app_configs() for name in (app.label, app.name))}
    known |= {_meta(model).label_lower for model in apps.get_models(include_auto_created=True)}
    return (label for label in (*options.include, *options.exclude) if label.lower() not in known)


def _table_of(model: Any, options: Options) -> tuple[TableName, str | None]:
    """Its name, and why it should have no watch, if so."""
    try:
        return tables_of(model)[0], _left_out(_meta(model), options)
    except InputError:  # Django sends any db_table that begins and ends with a quote as it is
        return TableName(None, _meta(model).db_table), "its db_table is not a table's name and schema"


def _left_out(meta: Any, options: Options) -> str | None:
    """The most specific label decides. A many-to-many table goes with the model that declares it."""
    include, exclude = ({label.lower() for label in labels} for labels in (options.include, options.exclude))
    owner = _meta(meta.auto_created) if meta.auto_created else meta
    app = meta.app_config
    for labels in ({meta.label_lower}, {owner.label_lower}, {app.label.lower(), app.name.lower()}):
        if labels & exclude:
            return "EXCLUDE names it"
        if labels & include:
            return None
    if EVERY_APP in exclude or EVERY_APP not in include:
        return "INCLUDE does not name it"
    if not meta.managed:
        return "it is unmanaged, and INCLUDE does not name it"
    return "its reads never repeat" if app.name in _ONLY_BY_NAME else None


def _meta(model: Any) -> Any:
    return model._meta  # noqa: SLF001  Django's public API
