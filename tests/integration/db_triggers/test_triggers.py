"""Which writes notify, what they say, and that they never fail."""

import hashlib
import json
from uuid import uuid4

import psycopg
import pytest

from db_triggers.freshness.changes import scope_value
from db_triggers.watches import installation
from pgfresh import Watch, install_sql, uninstall_sql
from tests.support.shop import connect, reader, stock, value, warm

WHOLE = {"v": 1, "table": "public.products"}


@pytest.fixture
def heard(dsn, db):
    """Runs a statement, and returns the payloads that it sent."""
    with connect(dsn) as ear:
        ear.execute("LISTEN kb_published")

        def run(statement, *parameters, on=db):
            on.execute(statement, parameters or None)
            ear.execute("SELECT pg_notify('kb_published', 'end')")
            payloads = []
            for notification in ear.notifies():
                if notification.payload == "end":
                    break
                payloads.append(json.loads(notification.payload))
            return payloads

        yield run


def scopes(payloads):
    return [sent.get("value") for sent in payloads]


def test_each_kind_of_write_notifies_once(products, heard):
    assert heard("INSERT INTO products (id) VALUES (3), (4)") == [WHOLE]
    assert heard("UPDATE products SET price = 1") == [WHOLE]
    assert heard("INSERT INTO products (id) VALUES (3) ON CONFLICT (id) DO UPDATE SET price = 2") == [WHOLE]
    assert heard("DELETE FROM products WHERE id > 2") == [WHOLE]
    assert heard("TRUNCATE products") == [WHOLE]


def test_what_changes_nothing_is_silent(products, heard):
    assert heard("UPDATE products SET price = price") == []
    assert heard("DELETE FROM products WHERE false") == []
    assert heard("BEGIN; DELETE FROM products; ROLLBACK") == []


def test_where_notifies_if_the_old_or_the_new_row_matches(db, heard):
    stock(db, where={"status": ["published", None]})
    assert heard("INSERT INTO products (id, status) VALUES (3, 'draft'), (4, 'draft')") == []
    assert heard("UPDATE products SET price = 1 WHERE id = 3") == []
    assert heard("DELETE FROM products WHERE id = 4") == []
    assert heard("UPDATE products SET status = 'published' WHERE id = 3") == [WHOLE]
    assert heard("UPDATE products SET status = 'draft' WHERE id = 3") == [WHOLE]
    assert heard("UPDATE products SET status = NULL WHERE id = 3") == [WHOLE]
    assert heard("DELETE FROM products WHERE id = 3") == [WHOLE]


def test_columns_include_the_filter_and_changes_by_before_triggers(db, heard):
    stock(db, columns=["price"], where={"status": "published"})
    assert heard("UPDATE products SET note = 'a'") == []
    assert heard("UPDATE products SET price = NULL WHERE id = 2") == [WHOLE]
    assert heard("UPDATE products SET status = 'draft' WHERE id = 2") == [WHOLE]
    db.execute("""
        CREATE FUNCTION dearer() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.price = 99; RETURN NEW; END';
        CREATE TRIGGER dearer BEFORE UPDATE ON products FOR EACH ROW EXECUTE FUNCTION dearer()
    """)
    assert heard("UPDATE products SET note = 'b'") == [WHOLE]


@pytest.mark.parametrize("columns", [None, ["body", "place"]])
def test_types_without_equality_can_be_updated(db, heard, columns):
    db.execute("CREATE TABLE products (body json, place point); INSERT INTO products VALUES ('1', '0,0')")
    installation.install(db, Watch("products", columns=columns))
    assert heard("UPDATE products SET body = '2'") == [WHOLE]
    assert heard("UPDATE products SET body = '2'") == []


def test_a_replica_session_notifies(products, heard, superuser_db):
    superuser_db.execute("SET session_replication_role = replica")
    for write in ("UPDATE products SET price = 0", "TRUNCATE products"):
        assert heard(write, on=superuser_db) == [WHOLE]


def test_a_scope_sends_the_old_and_the_new_value(db, heard):
    stock(db, scope="shop_id")
    assert heard("UPDATE products SET price = 0 WHERE id = 1") == [
        WHOLE | {"column": "shop_id", "value": "1"}
    ]
    assert scopes(heard("UPDATE products SET shop_id = 7 WHERE id = 1")) == ["1", "7"]
    assert scopes(heard("DELETE FROM products WHERE id = 2")) == ["2"]
    assert heard("INSERT INTO products (id, shop_id) VALUES (3, NULL)") == [WHOLE]
    assert heard("TRUNCATE products") == [WHOLE]


@pytest.mark.parametrize(
    ("kind", "scope"),
    [("smallint", -3), ("bigint", 2**62), ("uuid", uuid4()), ("character varying", "é'"), ("text", "")],
    ids=["smallint", "bigint", "uuid", "varchar", "text"],
)
def test_python_spells_a_scope_as_the_trigger_does(db, heard, kind, scope):
    db.execute(f"CREATE TABLE products (tenant {kind})")
    installation.install(db, Watch("products", scope="tenant"))
    assert scopes(heard("INSERT INTO products VALUES (%s)", scope)) == [scope_value(kind, scope)]


def test_a_row_of_nulls_is_not_taken_for_no_row(db, heard):
    db.execute('CREATE TABLE products ("a#b" int); INSERT INTO products VALUES (NULL)')
    installation.install(db, Watch("products", scope="a#b"))
    sent = [scopes(heard(f'UPDATE products SET "a#b" = {new}')) for new in (1, 2, "NULL")]
    assert sent == [[None], ["1", "2"], [None]]


def test_long_text_goes_as_a_digest(db, heard):
    stock(db, scope="note")
    secret = "秘密" * 1500
    sent = heard("INSERT INTO products (id, note) VALUES (3, %s)", secret)
    assert scopes(sent) == [hashlib.sha256(secret.encode()).hexdigest()[:32]]


def test_a_huge_update_commits_and_names_the_whole_table(db, heard):
    db.execute("CREATE TABLE products AS SELECT id, 0 AS price FROM generate_series(1, 200000) AS id")
    installation.install(db, Watch("products", scope="id"))
    sent = heard("UPDATE products SET price = 1")
    assert len(sent) < 500
    assert WHOLE in sent
    assert scopes(heard("UPDATE products SET price = 2 WHERE id = 5")) == ["5"]


@pytest.mark.parametrize("change", ["RENAME shop_id TO store_id", "DROP shop_id"])
def test_losing_the_scope_column_widens_the_notification(db, heard, change):
    stock(db, scope="shop_id")
    db.execute(f"ALTER TABLE products {change}")
    assert heard("UPDATE products SET price = 0") == [WHOLE]


def test_a_renamed_column_fails_no_write_and_stops_the_hits(db, listener):
    stock(db, columns=["price"])
    read = reader(listener, db)
    warm(read)
    db.execute("ALTER TABLE products RENAME price TO cost; ALTER TABLE products ADD price int DEFAULT 5")
    listener.catch_up()
    assert read() == 5
    db.execute("UPDATE products SET price = 6, cost = cost")
    assert read() == 6
    assert "renamed" in listener.status().tables["products"].reason


def test_a_column_in_the_filter_is_pinned_until_the_watch_is_removed(db):
    stock(db, columns=["price"])
    with pytest.raises(psycopg.errors.DependentObjectsStillExist):
        db.execute("ALTER TABLE products DROP price")
    installation.uninstall(db, "products")
    db.execute("ALTER TABLE products DROP price")


def test_odd_names_and_values_stay_text(db, heard):
    table, column, odd = '"My.Shop"."Order ""Items"" 100%"', "it's :a %s", "'; \\ %s :x $pgfresh$\n"
    db.execute(f'CREATE SCHEMA "My.Shop"; CREATE TABLE {table} ("{column}" text)')
    watch = Watch(table, where={column: odd}, columns=[column], scope=column)
    for statement in install_sql(watch):
        db.execute(statement)
    assert not installation.install(db, watch)
    [sent] = heard(f"INSERT INTO {table} VALUES ('other'), ($v${odd}$v$)")
    assert (sent["table"], sent["column"]) == ('My.Shop.Order "Items" 100%', column)
    for statement in uninstall_sql(watch):
        db.execute(statement)
    assert value(db, "SELECT count(*) FROM pg_proc WHERE proname ~ '^pgfresh'") == 0


def test_columns_may_be_called_old_and_new(db, heard):
    db.execute("CREATE TABLE prices (old int, new int); INSERT INTO prices VALUES (1, 2)")
    installation.install(db, Watch("prices", where={"old": 1}))
    assert [len(heard(f"UPDATE prices SET new = {new}")) for new in (2, 3)] == [0, 1]


def test_the_statements_use_another_owners_function_only_if_it_is_sound(db, superuser_db, heard):
    db.execute('CREATE SCHEMA "$install$"; CREATE TABLE "$install$".items (id int)')
    statements = install_sql(Watch('"$install$".items'))
    superuser_db.execute(statements[0])
    for statement in statements:
        db.execute(statement)
    assert len(heard('INSERT INTO "$install$".items VALUES (1)')) == 1
    superuser_db.execute(statements[0].replace("'kb_published'", "'elsewhere'"))
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        db.execute(statements[0])


@pytest.mark.parametrize("message", ["", "hello", '{"v": 2, "table": "public.other"}'])
def test_a_notification_by_hand_outdates_everything(products, db, listener, message):
    read = reader(listener, db, "SELECT clock_timestamp()")
    before = warm(read)
    db.execute("SELECT pg_notify('kb_published', %s)", [message])
    listener.catch_up()
    assert read() > before
