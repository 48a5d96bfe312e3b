"""The statements that create and remove the change log, and the code that its functions must have.

Listeners trust only functions with the very code that they know, so a change needs a new name and file.
Version 2 is what gets installed. Version 1, of pgfresh 0.2, is followed until its watch is installed again.
Both write the same rows to the same table.
"""

import hashlib
import re
from collections.abc import Mapping
from functools import lru_cache

from db_triggers.names import TableName, dollar_quoted, identifier, literal
from db_triggers.watches import sql

VERSION = 2
# Each function in the schema pgfresh_log, with its arguments and whether every role may call it.
_FUNCTIONS = {
    "tend_v2": ("oid", False),
    "prune_v2": ("integer, integer", False),
    "read_v2": ("pg_snapshot", True),
    "tripwire_v1": ("oid[]", True),
    "residue_v1": ("oid[], oid[], name[]", True),
}
# The digests of the functions that only version 1 has.
_VERSION_1 = {
    "ring_v1": "22cca47297ffc0cf376e0caf3e8a2e16fed6b6a9cd3efb410699c97811478707",
    "prune_v1": "963bb4093c53a5dec83a7b9ffd9bc37a1ebe1415fc80eae94d4ea52d54990ac1",
    "append_unseen_v1": "f9742a9b38aac994ebf7c0a22cb5c9757c585b717affd70a4b41547d27143cef",
    "append_v1": "1fafa38cacf020edc7c061f2955cd3fb063314942bb90e6aa0088460bd921d7a",
    "read_v1": "b58448784e769dc37b48ddf4868385fc5d9fef4f1748343964ab177cbdd1d5a9",
}
FUNCTION_NAMES = f"'{{{','.join([*_FUNCTIONS, *_VERSION_1])}}}'::name[]"
# The trigger functions of both versions, as `p`, for use after FROM.
RECORDERS = """pg_catalog.pg_proc p WHERE (starts_with(p.proname, 'pgfresh_record_')
    OR starts_with(p.proname, 'record_') AND p.pronamespace = pg_catalog.to_regnamespace('pgfresh_log'))"""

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


def trigger_function(schema: str | None, scopes: tuple[str, ...]) -> str:
    """The function that logs these columns. It stands beside the table, so a dump of that schema has it."""
    suffix = hashlib.sha256("\0".join(scopes).encode()).hexdigest()[:16] if scopes else "table"
    return TableName(schema, f"pgfresh_record_{suffix}_v2").sql


@lru_cache(maxsize=1024)
def trigger_source(scopes: tuple[str, ...], version: int = VERSION) -> str:
    if version == 1 and not scopes:
        return sql.read("log/record_table_v1")
    parts = {"OLD": "'{*}'::text[]", "NEW": "'{*}'::text[]", "MOVED": "false"}
    if scopes:
        old, new = ([f"{row}.{identifier(column)}" for column in scopes] for row in ("OLD", "NEW"))
        for row, fields in (("OLD", old), ("NEW", new)):
            each = (
                _SCOPE.format(label=literal(f"{c}="), field=f) for c, f in zip(scopes, fields, strict=True)
            )
            parts[row] = f"ARRAY[{', '.join(each)}]"
        # Bytes are compared, as a collation may take different values for the same.
        moved = "record_image_ne(ROW({old}), ROW({new}))"
        if version == 1:
            moved = "format('{each}', {old}) <> format('{each}', {new})"
        parts["MOVED"] = moved.format(old=", ".join(old), new=", ".join(new), each="%L," * len(scopes))
    return re.sub(r"\{(OLD|NEW|MOVED)\}", lambda part: parts[part[1]], sql.read(f"log/record_v{version}"))


@lru_cache
def _definition(name: str) -> tuple[str, str]:
    """A shared function's CREATE statement up to its body, and the body."""
    head, source, _ = sql.read(f"log/{name}").split("$body$")
    residue = sql.read("residue").format(functions="functions", types="types", names="names")
    return head[head.index("CREATE OR REPLACE") :], source.replace("{residue}", residue.rstrip())


def install_sql(schema: str | None, scopes: tuple[str, ...]) -> list[str]:
    """The log and its functions. Only the last statement differs from one watch to another."""
    statements = ["DO " + dollar_quoted("\n" + sql.read("log/storage"))]
    for name, (arguments, shared) in _FUNCTIONS.items():
        head, source = map(dollar_quoted, _definition(name))
        statements.append(_creating(f"pgfresh_log.{name}({arguments})", head, source, shared=shared))
    # A column's name may hold anything, which `literal` hides from drivers that look for placeholders.
    own = trigger_function(schema, scopes)
    head, source = literal(_TRIGGER_HEAD.format(own)), literal(trigger_source(scopes))
    return [*statements, _creating(f"{own}()", head, source, shared=False)]


def _creating(signature: str, head: str, source: str, *, shared: bool) -> str:
    return "DO " + dollar_quoted(
        f"\nDECLARE\n    signature text := {literal(signature)};\n    head text := {head};\n"
        f"    source text := {source};\n    shared boolean := {shared};\n{sql.read('log/function')}"
    )


def tidy_sql() -> str:
    return "DO " + dollar_quoted("\n" + statement("tidy").replace("{due}", statement("due")))


def statement(name: str) -> str:
    return sql.read(f"log/{name}").replace("{recorders}", RECORDERS)


def is_whole(found: Mapping[str, str] | None) -> bool:
    """Without the rest of its storage every write is still logged, but slowly, and never pruned."""
    return {"marks", "bell_v2", "secret_v2"} <= (found or {}).keys()


def is_sound(found: Mapping[str, str] | None, version: int) -> bool:
    """Whether the log, as `inspect.sql` describes it, has the functions of this version."""
    return digests(version).items() <= (found or {}).items()


@lru_cache
def digests(version: int = VERSION) -> dict[str, str]:
    code = {name: re.sub(r"--.*|\s", "", _definition(name)[1]) for name in _FUNCTIONS}
    found = {name: hashlib.sha256(text.encode()).hexdigest() for name, text in code.items()}
    if version == 1:
        return {name: digest for name, digest in found.items() if name.endswith("_v1")} | _VERSION_1
    return found
