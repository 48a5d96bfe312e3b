"""Installs a watch on the first version of the change log, as release 0.2 does."""

import hashlib
from pathlib import Path

from db_triggers.names import TableName, literal
from db_triggers.watches import ddl, log_ddl
from db_triggers.watches.watch import encode_filter, scope_columns

LOG = Path(__file__).parents[1] / "releases" / "0.2" / "log.sql"


def install(db, watch):
    """For a watch with no `where` or `columns`."""
    scopes, table = scope_columns(watch), TableName.parse(watch.table).sql
    suffix = hashlib.sha256("\0".join(scopes).encode()).hexdigest()[:16] if scopes else "table"
    function = f"pgfresh_log.record_{suffix}_v1"
    statements = [
        f"LOCK {table} IN SHARE ROW EXCLUSIVE MODE",
        LOG.read_text(encoding="utf-8"),
        f"CREATE OR REPLACE FUNCTION {function}() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER "
        f"SET search_path = pg_catalog, pg_temp AS {literal(log_ddl.trigger_source(scopes, 1))}",
        f"REVOKE ALL ON FUNCTION {function} FROM PUBLIC",
    ]
    for event, name in ddl.TRIGGERS.items():
        arguments = f"'', {literal(encode_filter(watch))}" + ", 'if changed'" * (event == "UPDATE")
        statements += [
            f"CREATE OR REPLACE TRIGGER {name} AFTER {event} ON {table} FOR EACH "
            f"{'STATEMENT' if event == 'TRUNCATE' else 'ROW'} EXECUTE FUNCTION {function}({arguments})",
            f"ALTER TABLE {table} ENABLE ALWAYS TRIGGER {name}",
        ]
    db.execute(";".join(statements).encode())
