"""The watch that each model's table should have, by the `PGFRESH` setting. No I/O."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from django.apps import apps
from django.db import router
from django.db.models import UniqueConstraint

from db_triggers.errors import InputError
from db_triggers.names import TableName
from db_triggers.watches.models import SCOPE_TYPES, Keys, can_scope
from pgfresh.django.options import EVERY_APP, Options
from pgfresh.tables import tables_of

# Each read of a session carries the current time, so none would ever hit.
_ONLY_BY_NAME = {"django.contrib.sessions"}


class ModelTable(NamedTuple):
    label: str
    name: TableName
    keys: Keys | None
    """`None` if it is left out."""
    left_out: str | None
    """Why it should have no watch, if so."""


def model_tables(alias: str, options: Options) -> list[ModelTable]:
    found: dict[TableName, ModelTable] = {}
    chosen = _chosen(options)
    for model in apps.get_models(include_auto_created=True):
        meta = _meta(model)
        if meta.proxy or not router.allow_migrate_model(alias, model):
            continue
        name, left_out = _table_of(model, options)
        table = ModelTable(
            meta.label, name, None if left_out else chosen.get(name) or _implied(meta), left_out
        )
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


def scope_mistakes(options: Options, connection: Any) -> Iterator[str]:
    """What is wrong with `SCOPES`. The connection only spells types, and is `None` with no PostgreSQL."""
    models, left_out = _models_by_label(), reasons_by_name(options)
    for label, names in options.scopes.items():
        if (model := models.get(label.lower())) is None:
            yield f'names {label!r}, which is no installed model. Write one as "shop.Product".'
            continue
        if reason := left_out.get(_table_of(model, options)[0].name):
            yield f"names {label}, which gets no watch: {reason}."
        fields = _fields_by_name(model)
        for name in names:
            if name not in fields:
                known = ", ".join(dict.fromkeys(field.name for field in fields.values()))
                yield f"names {label}.{name}, which is no column of that model's own table. It has: {known}."
            elif connection and not can_scope(kind := fields[name].db_type(connection)):
                yield f"names {label}.{name}, whose type is {kind}. A scope must be {SCOPE_TYPES}."


def _implied(meta: Any) -> Keys:
    fields = meta.local_concrete_fields
    together = [
        *meta.unique_together,
        *(c.fields for c in meta.constraints if isinstance(c, UniqueConstraint)),
    ]
    alone = {names[0] for names in together if len(names) == 1}
    # A generic foreign key has no column of its own, and names the field that holds its object's id.
    object_ids = {getattr(field, "fk_field", None) for field in meta.private_fields}
    foreign = [f for f in fields if f.name in object_ids] + [f for f in fields if f.is_relation]
    return Keys(
        primary=[field.column for field in meta.pk_fields],
        unique=[f.column for f in fields if (f.unique or f.name in alone) and f not in foreign],
        foreign=[field.column for field in foreign],
    )


def _chosen(options: Options) -> dict[TableName, Keys]:
    """It passes over the mistakes that `scope_mistakes` reports."""
    models, chosen = _models_by_label(), {}
    for label, names in options.scopes.items():
        if model := models.get(label.lower()):
            fields = _fields_by_name(model)
            columns = [fields[name].column for name in names if name in fields]
            chosen[_table_of(model, options)[0]] = Keys(chosen=columns)
    return chosen


def _models_by_label() -> dict[str, Any]:
    return {_meta(model).label_lower: model for model in apps.get_models(include_auto_created=True)}


def _fields_by_name(model: Any) -> dict[str, Any]:
    """The fields of its own table, under both `maker` and `maker_id`."""
    fields = _meta(_meta(model).concrete_model).local_concrete_fields
    return {name: field for field in fields for name in (field.name, field.attname)}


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
