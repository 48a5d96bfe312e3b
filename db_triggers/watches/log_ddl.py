"""The statements that create and remove the change log, and the code that its functions must have."""

import hashlib
import re
from collections.abc import Mapping
from functools import lru_cache

from db_triggers.names import TableName, dollar_quoted, identifier, literal
from db_triggers.watches import sql

SCHEMA = "pgfresh_log"
# Listeners trust only functions with this very code, so a change needs a new name and file.
_SHARED = ["ring_v1", "prune_v1", "append_unseen_v1", "append_v1", "read_v1", "tripwire_v1", "residue_v1"]

# A custom plan would hold the row's values, and any writer can have plans printed.
_TRIGGER_HEAD = (
    "CREATE OR REPLACE FUNCTION {}() RETURNS trigger LANGUAGE plpgsql "
    "SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan AS "
)
# Spelled as NOTIFY's payload spells it. `concat` uses the type's output function, never a user's cast.
_SCOPE = (
    "{label} || CASE WHEN pg_typeof({field}) = ANY ('{{int2,int4,int8,uuid}}'::regtype[]) OR {field} IS NULL "
    "THEN concat({field}) ELSE left(encode(sha256(convert_to(concat({field}), 'UTF8')), 'hex'), 32) END"
)


def trigger_function(scopes: tuple[str, ...]) -> str:
    """The qualified name of the function that logs these columns."""
    return f"{SCHEMA}.{_trigger_name(scopes)}"


def _trigger_name(scopes: tuple[str, ...]) -> str:
    suffix = hashlib.sha256("\0".join(scopes).encode()).hexdigest()[:16] if scopes else "table"
    return f"record_{suffix}_v1"


@lru_cache(maxsize=1024)
def trigger_source(scopes: tuple[str, ...]) -> str:
    if not scopes:
        return sql.read("log/record_table_v1")

    def spelled(row: str) -> str:
        each = (_SCOPE.format(label=literal(f"{c}="), field=f"{row}.{identifier(c)}") for c in scopes)
        return f"ARRAY[{', '.join(each)}]"

    def quoted(row: str) -> str:
        return f"format('{'%L,' * len(scopes)}', {', '.join(f'{row}.{identifier(c)}' for c in scopes)})"

    parts = {"OLD": spelled("OLD"), "NEW": spelled("NEW"), "MOVED": f"{quoted('OLD')} <> {quoted('NEW')}"}
    return re.sub(r"\{(OLD|NEW|MOVED)\}", lambda part: parts[part[1]], sql.read("log/record_v1"))


@lru_cache
def _definition(name: str) -> tuple[str, str]:
    """A shared function's CREATE statement up to its body, and the body."""
    head, source, _ = sql.read(f"log/{name}").split("$body$")
    residue = sql.read("residue").format(functions="functions", types="types", names="names")
    return head[head.index("CREATE OR REPLACE") :], source.replace("{residue}", residue.rstrip())


def install_sql(table: TableName, scopes: tuple[str, ...]) -> list[str]:
    """Three statements: one that is the same for every watch, one for the scopes, and one for the table."""
    shared = {name: tuple(map(dollar_quoted, _definition(name))) for name in _SHARED}
    # A column's name may hold anything, which `literal` hides from drivers that look for placeholders.
    own = literal(_TRIGGER_HEAD.format(trigger_function(scopes))), literal(trigger_source(scopes))
    return [_creating(shared), _creating({_trigger_name(scopes): own}), _sharing(table, scopes)]


def _sharing(table: TableName, scopes: tuple[str, ...]) -> str:
    return "DO " + dollar_quoted(
        f"\nDECLARE\n    watched regclass := {literal(table.sql)};\n"
        f"    trigger_function regprocedure := '{trigger_function(scopes)}()';\n{sql.read('log/share')}"
    )


def _creating(functions: Mapping[str, tuple[str, ...]]) -> str:
    heads, sources = zip(*functions.values(), strict=True)
    return "DO " + dollar_quoted(
        f"\nDECLARE\n    storage text := {dollar_quoted(sql.read('log/tables'))};\n"
        f"    names text[] := ARRAY[{', '.join(map(literal, functions))}];\n"
        f"    heads text[] := ARRAY[{', '.join(heads)}];\n"
        f"    sources text[] := ARRAY[{', '.join(sources)}];\n{sql.read('log/install')}"
    )


def uninstall_sql() -> str:
    return "DO " + dollar_quoted("\n" + sql.read("log/uninstall"))


def is_sound(found: Mapping[str, str] | None) -> bool:
    """Whether the log's functions, as `inspect.sql` digests them, are ours."""
    return found == digests()


@lru_cache
def digests() -> dict[str, str]:
    code = {name: re.sub(r"--.*|\s", "", _definition(name)[1]) for name in _SHARED}
    return {name: hashlib.sha256(text.encode()).hexdigest() for name, text in code.items()}
