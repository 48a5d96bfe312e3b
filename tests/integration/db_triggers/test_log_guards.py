"""Writes that random histories never make. Each is heard, unless the guard that it needs is taken out."""

import pytest

from db_triggers.watches import catalog, installation
from pgfresh import Watch
from tests.support.shop import reader, stock, warm

WRITE = "UPDATE products SET price = 11 WHERE id = 1"
BULK = "INSERT INTO {} (id) SELECT generate_series(3, 300)"
FLOOD = """
    INSERT INTO pgfresh_log.changes
    SELECT pg_current_xact_id(), 'other'::regclass, '{*}' FROM generate_series(1, 17000)
"""
FORGED = """
    SELECT set_config('pgfresh.bulk_v2', 'on', true),
           set_config('pgfresh.whole_' || 'products'::regclass::oid, 'on', true)
"""
MARK = "(pg_sequence_last_value('pgfresh_log.secret_v2') # TG_RELID::bigint)"

# Each has statements that change the price, and the changes to the log's files that take its guard out.
CASES = {
    "a mark for one table only": (
        [f"{BULK.format('other')}; {WRITE}"],
        [("record_v2", " # TG_RELID::bigint", ""), ("tend_v2", " # written::bigint", "")],
    ),
    "a secret in the mark": ([f"{FORGED}; {WRITE}"], [("record_v2", MARK, "TG_RELID")]),
    "more rows than a catch-up reads": (
        [WRITE, FLOOD],
        [("read_v2", "EXISTS (SELECT FROM committed OFFSET 16384)", "false")],
    ),
    "a chore that fails": (
        [f"ALTER SEQUENCE pgfresh_log.bell_v2 MAXVALUE 2; {WRITE}"],
        [("record_v2", "IF NOT EXISTS (SELECT FROM pg_class", "IF EXISTS (SELECT FROM pg_class")],
    ),
}


@pytest.mark.parametrize("guarded", [True, False])
@pytest.mark.parametrize("case", CASES)
def test_a_write_is_heard_only_with_its_guard(db, listener, rewrite, case, guarded):
    statements, removal = CASES[case]
    for change in [] if guarded else removal:
        rewrite(*change)
    stock(db, via="log", scope="id")
    db.execute("CREATE TABLE other (id int); SET pgfresh.bell = off")
    installation.install(db, Watch("other", via="log"))
    read = reader(listener, db, strict=True)
    warm(read)
    for statement in statements:
        db.execute(statement)
    assert read() == (11 if guarded else 10)


@pytest.mark.parametrize("guarded", [True, False])
def test_a_trigger_function_that_may_not_log_is_not_trusted(db, superuser_db, listener, monkeypatch, guarded):
    if not guarded:
        fault = vars(catalog)["_fault"]
        monkeypatch.setattr(
            catalog, "_fault", lambda table, trigger: fault(table, trigger | {"may_log": True})
        )
    stock(db, via="log")
    superuser_db.execute("ALTER FUNCTION pgfresh_record_table_v2 OWNER TO pg_signal_backend")
    read = reader(listener, db, strict=True)
    listener.catch_up()
    assert read() == 10
    db.execute(WRITE)
    assert read() == (11 if guarded else 10)
