"""The statements that create and remove a watch's triggers."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache

from db_triggers.names import TableName, dollar_quoted, identifier, literal
from db_triggers.watches import log_ddl, sql
from db_triggers.watches.watch import Watch, compared_columns, encode_filter, scope_columns

FUNCTION = "pgfresh_notify_v1"
# Listeners trust only a function with this very code, so a change needs a new name and file.
FUNCTION_SOURCE = "\n" + sql.read("notify_v1")
_NOT_CODE = "'--.*|[[:space:]]'"
TRIGGERS = {event: f"pgfresh_{event.lower()}" for event in ("INSERT", "UPDATE", "DELETE", "TRUNCATE")}


def install_sql(*watches: Watch) -> list[str]:
    """The statements that install each watch in place of its table's last. Run them in one transaction."""
    statements = []
    for watch in watches:
        schema = TableName.parse(watch.table).schema
        log = watch.via == "log"
        statements += log_ddl.install_sql(schema, scope_columns(watch)) if log else [function_sql(schema)]
        statements.append(trigger_sql(watch))
    return [*dict.fromkeys(statements), log_ddl.tidy_sql()]


def uninstall_sql(watch: Watch | str) -> list[str]:
    """The statements that remove a table's watch, and the functions and the log once nothing uses them."""
    table = TableName.parse(watch.table if isinstance(watch, Watch) else watch)
    drop_function = (
        f"BEGIN DROP FUNCTION IF EXISTS {_function(table.schema)}(); "
        "EXCEPTION WHEN dependent_objects_still_exist OR insufficient_privilege THEN NULL; END"
    )
    return [drop_triggers_sql(table), f"DO {literal(drop_function)}", log_ddl.tidy_sql()]


def drop_triggers_sql(table: TableName) -> str:
    return _replacing_triggers(table, {})


def comment_sql(table: TableName, comment: str) -> str:
    """On the one trigger whose name never has a suffix."""
    return f"COMMENT ON TRIGGER {TRIGGERS['TRUNCATE']} ON {table.sql} IS {literal(comment)}"


def with_lock_timeout(statements: Iterable[str], seconds: float) -> str:
    """One statement that runs them all. While DDL waits for a lock, every other writer waits behind it."""
    return "DO " + dollar_quoted(
        "\nDECLARE theirs text := pg_catalog.current_setting('lock_timeout');\nBEGIN\n"
        f"SET LOCAL lock_timeout = {max(1, round(seconds * 1000))};\n"
        + "".join(f"{statement};\n" for statement in statements)
        + "EXECUTE pg_catalog.concat('SET LOCAL lock_timeout = ', pg_catalog.quote_literal(theirs));\nEND\n"
    )


def is_our_function(source: str, watch: Watch, version: int) -> bool:
    logs = watch.via == "log"
    expected = log_ddl.trigger_source(scope_columns(watch), version) if logs else FUNCTION_SOURCE
    # A migration tool or a checkout may have changed indentation or line endings, or dropped comments.
    return _words(source) == _words(expected)


@lru_cache(maxsize=1024)
def _words(source: str) -> list[str]:
    return re.sub(r"--.*", "", source).split()


def function_sql(schema: str | None) -> str:
    """Leaves a sound function alone, as another role may own it."""
    signature = f"{_function(schema)}()"
    create = f"CREATE OR REPLACE FUNCTION {signature} RETURNS trigger LANGUAGE plpgsql AS "
    body = f"""
DECLARE source text := $pgfresh${FUNCTION_SOURCE}$pgfresh$;
BEGIN
IF NOT EXISTS (SELECT FROM pg_catalog.pg_proc
               WHERE oid = pg_catalog.to_regprocedure({literal(signature)})
                 AND pg_catalog.regexp_replace(prosrc, {_NOT_CODE}, '', 'gn')
                   = pg_catalog.regexp_replace(source, {_NOT_CODE}, '', 'gn')) THEN
    EXECUTE {literal(create)} || pg_catalog.quote_literal(source);
END IF;
EXCEPTION WHEN unique_violation THEN
    NULL;  -- another transaction has just created it
END
"""
    return f"DO {dollar_quoted(body)}"


def trigger_sql(watch: Watch) -> str:
    table = TableName.parse(watch.table)
    scopes = scope_columns(watch)
    if watch.via == "log":
        function, argument = log_ddl.trigger_function(table.schema, scopes), ""
    else:
        function, argument = _function(table.schema), "".join(scopes)
    arguments = dict.fromkeys(TRIGGERS, f"{literal(argument)}, {literal(encode_filter(watch))}")
    old, new = matches(watch.where, "OLD"), matches(watch.where, "NEW")
    either = f"({old} OR {new}) AND " if watch.where else ""
    conditions = {"INSERT": new, "UPDATE": either + _changed(watch), "DELETE": old, "TRUNCATE": ""}
    if watch.via == "log" and not (watch.where or watch.columns):
        # Every statement parses a WHEN anew, so the function compares the rows more cheaply.
        conditions["UPDATE"] = ""
        arguments["UPDATE"] += ", 'if changed'"
    definitions = {
        TRIGGERS[event]: f"AFTER {event} ON {table.sql} FOR EACH "
        + ("STATEMENT" if event == "TRUNCATE" else "ROW")
        + (f" WHEN ({condition})" if condition else "")
        + f"\n        EXECUTE FUNCTION {function}({arguments[event]})"
        for event, condition in conditions.items()
    }
    return _replacing_triggers(table, definitions)


def _replacing_triggers(table: TableName, definitions: Mapping[str, str]) -> str:
    return "DO " + dollar_quoted(
        f"\nDECLARE\n    watched regclass := pg_catalog.to_regclass({literal(table.sql)});\n"
        f"    names text[] := ARRAY[{', '.join(map(literal, definitions))}]::text[];\n"
        f"    definitions text[] := ARRAY[{', '.join(map(dollar_quoted, definitions.values()))}]::text[];\n"
        + sql.read("triggers")
    )


def _function(schema: str | None) -> str:
    return TableName(schema, FUNCTION).sql


def matches(where: Mapping[str, Sequence[str | None]], row: str) -> str:
    """The SQL test of a row against a watch's `where`. It is empty if that is."""
    tests = []
    for column, values in where.items():
        field = f"{row}.{identifier(column)}"
        options = [f"{field} IS NULL" if value is None else f"{field} = {literal(value)}" for value in values]
        tests.append(options[0] if len(options) == 1 else f"({' OR '.join(options)})")
    return " AND ".join(tests)


def _changed(watch: Watch) -> str:
    # Comparing bytes works for types with no equality, such as json, where IS DISTINCT FROM fails.
    columns = compared_columns(watch)
    old, new = (
        f"ROW({', '.join(f'{row}.{identifier(column)}' for column in columns)})" if columns else f"{row}.*"
        for row in ("OLD", "NEW")
    )
    return f"pg_catalog.record_image_ne({old}, {new})"
