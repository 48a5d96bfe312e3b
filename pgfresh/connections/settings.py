"""The custom settings that results may depend on, such as `app.tenant`.

PostgreSQL does not list them, so their names are taken from the statements, views, policies and functions
that read them. From then on their values are part of every session's state.
"""

import re
from collections.abc import Iterable, Sequence

from db_triggers.freshness.generations import TableState
from pgfresh.connections.wire import START
from pgfresh.core.hit import enclosing_load
from pgfresh.core.refusals import Refusal

_READ = re.compile(r"""current_setting"?\s*\(\s*(?:\\?'([\w.]+)\\?'\s*[,):])?""", re.IGNORECASE)
_SET = re.compile(
    rf"""(?: ^{START}(?:re)?set\s+(?P<local>local\s+)?(?:session\s+)?"? | \bset_config\s*\(\s*' )
        (?P<name> search_path | schema | role | authorization | time\s*zone | \w+\.[\w.]+ )\b
        (?P<session> ',.*\bfalse\s*\) )?""",
    re.IGNORECASE | re.VERBOSE,
)
# A stored tree has the call by its oid, and the name as a list of bytes. Printing it would take locks.
_IN_THE_CATALOG = r"""
    SELECT pg_catalog.concat(pg_catalog.string_agg(DISTINCT pg_catalog.concat(found[1], found[2]), ','))
    FROM (
        SELECT ev_action::text FROM pg_catalog.pg_rewrite WHERE ev_class >= 16384
        UNION ALL SELECT polqual::text FROM pg_catalog.pg_policy WHERE polrelid = ANY ({oids})
        UNION ALL SELECT pg_catalog.concat(prosrc, prosqlbody) FROM pg_catalog.pg_proc
            WHERE oid >= 16384 AND prorettype <> 'pg_catalog.trigger'::regtype
              AND oid NOT IN (SELECT objid FROM pg_catalog.pg_depend WHERE deptype = 'e')
              AND (prosqlbody IS NOT NULL OR prosrc ILIKE '%current_setting%')
    ) AS stored (source), pg_catalog.regexp_matches(source,
        $$current_setting\s*\(\s*'(\w+\.[\w.]+)'|:funcid (?:2077|3294) [^[]*\[ ([0-9 -]+) \]$$, 'gi') AS found
"""
_HEADER_BYTES = 4
_UNNAMED = Refusal(
    "it calls current_setting() with a name that is not in the statement's text",
    "Write the name as a literal, or give vary= the setting's value.",
)

names: set[str] = set()


def note(found: Iterable[str]) -> None:
    names.update(name.lower() for name in found if not name.startswith("pgfresh."))


def note_statement(sql: object) -> None:
    """For each statement that is sent. Only those of a cached function matter."""
    if (load := enclosing_load()) and load.naming:
        found = _READ.findall(str(sql))
        note(name for name in found if "." in name or name == "application_name")
        if not all(found):
            load.need_vary(_UNNAMED)


def catalog_query(tables: Sequence[TableState]) -> str:
    """Finds the names that these tables' policies read, or any view or function of the application's."""
    oids = ",".join(str(oid) for table in tables for oid in table.verdict.oids)
    return _IN_THE_CATALOG.replace("{oids}", f"'{{{oids}}}'::oid[]")


def note_catalog(answer: str) -> None:
    spelled = (
        bytes(int(byte) % 256 for byte in part.split()[_HEADER_BYTES:]).decode("latin-1")
        if " " in part
        else part
        for part in answer.split(",")
    )
    note(name for name in spelled if "." in name)


def changed_by(sql: str) -> str | None:
    """Gives "local" or "session", if the statement plainly changes the state. Others can too, unseen."""
    for found in _SET.finditer(sql):
        name = found["name"].lower()
        if "." not in name or name in names:
            lasts = found["session"] if "set_config" in found[0].lower() else not found["local"]
            return "session" if lasts else "local"
    return None
