"""`migrate`, the other commands, the setting and the system checks."""

import io
import os
from contextlib import redirect_stderr

import psycopg
import pytest
from django.contrib.sessions.models import Session
from django.core import checks
from django.core.management import CommandError, call_command
from django.test import override_settings
from ledger.models import Account, Entry
from shop.models import Maker, Tag

import pgfresh.django
from db_triggers.names import TableName
from db_triggers.watches import catalog, installation
from db_triggers.watches.watch import scope_columns
from pgfresh import Watch, install_sql, uninstall_sql
from tests.support.waiting import wait_until


def manage(*arguments, **options):
    with io.StringIO() as shown, redirect_stderr(shown):
        try:
            call_command(*arguments, stdout=shown, **options)
        except CommandError as error:
            shown.write(f"CommandError: {error}")
        return shown.getvalue()


def scopes(sql):
    names = [TableName(*row) for row in sql.execute(catalog.WATCHED)]
    return {root.name: scope_columns(root.watch) for root, *_ in installation.inspect(sql, names)}


@pytest.fixture(autouse=True)
def restored():
    yield
    manage("migrate")


def test_migrate_scopes_each_table_by_its_keys_and_then_has_nothing_to_do(sql):
    assert scopes(sql) == {
        "ledger_account": ("id",),
        "ledger_entry": ("id", "account_id", "payee_id"),
        "shop_maker": ("id",),
        "shop_product": ("id", "maker_id"),
        "shop_product_tags": ("id", "product_id", "tag_id"),
        "shop_tag": ("slug",),
    }
    assert "pgfresh" not in manage("migrate")
    assert "No changes" in manage("makemigrations", "pgfresh", dry_run=True)


def test_later_migrations_run_and_the_watches_are_mended(sql, warm):
    entry = Entry.objects.create(account=Account.objects.create(), amount=2)
    assert warm(lambda: Entry.objects.get(account=entry.account_id).doubled) == 4

    assert "Installed the watch of public.ledger_entry" in manage("migrate", "ledger", "0001")
    assert scopes(sql)["ledger_entry"] == ("id",)
    sql.execute("UPDATE ledger_entry SET amount = 3")
    manage("migrate")
    assert scopes(sql)["ledger_entry"] == ("id", "account_id", "payee_id")
    assert warm(lambda: Entry.objects.get(account=entry.account_id).doubled) == 6

    manage("migrate", "ledger", "zero")
    assert "ledger_entry" not in scopes(sql)
    manage("migrate")
    assert warm(Entry.objects.count) == 0


def test_dumpdata_flush_and_loaddata(warm, tmp_path):
    assert warm(Maker.objects.count) == 2
    manage("dumpdata", "shop", exclude=["shop.Legacy"], output=tmp_path / "shop.json")
    manage("flush", interactive=False)
    assert warm(Maker.objects.count) == 0
    manage("loaddata", tmp_path / "shop.json")
    assert Maker.objects.count() == 2


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ({"EXCLUDE": ["ledger", "shop.product"]}, {"shop_maker", "shop_tag"}),
        ({"INCLUDE": ["ledger", "shop.Tag"], "EXCLUDE": ["ledger.Entry"]}, {"ledger_account", "shop_tag"}),
        ({"INCLUDE": ["django.contrib.sessions", "shop.Legacy"]}, {"django_session", "legacy"}),
    ],
)
def test_the_setting_chooses_the_tables(setting, expected, sql):
    sql.execute("CREATE TABLE IF NOT EXISTS legacy (id int)")
    with override_settings(PGFRESH=setting):
        manage("migrate")
    assert scopes(sql).keys() == expected


def test_a_table_that_is_left_out_causes_no_warning_and_a_forgotten_one_does(sql, caplog):
    for statement in uninstall_sql("shop_maker"):
        sql.execute(statement)
    for setting, warned in (({"EXCLUDE": ["shop.Maker"]}, False), ({}, True)):
        with override_settings(PGFRESH=setting):
            assert {Maker.objects.count() for _ in range(3)} == {2}
            assert pgfresh.django.stats()["hits"] == 0
        assert ("manage.py pgfresh install" in caplog.text, bool(caplog.text)) == (warned, warned)


def test_the_other_keys_reach_the_cache(warm, catch_ups):
    with override_settings(PGFRESH={"STRICT": False}):
        warm(Maker.objects.count)
        catch_ups.clear()
        assert (Maker.objects.count(), catch_ups) == (2, [])
    with override_settings(
        PGFRESH={"AUDIT": 1, "LISTENERS": {"default": lambda: os.environ["DATABASE_URL"]}}
    ):
        warm(Maker.objects.count)
        assert pgfresh.django.stats()["audited"] == 1
    count = pgfresh.django.cached(lambda: Maker.objects.count())
    for shadow in (True, False):
        with override_settings(PGFRESH={"SHADOW": shadow}):
            warm(Maker.objects.count)
            before = count.stats()
            wait_until(lambda before=before: count() and count.stats()["hits"] > before["hits"])
            assert bool(pgfresh.django.stats()["audited"]) == shadow
            assert count.stats()["audited"] - before["audited"] == shadow
    for setting in ({"MAX_BYTES": 1}, {"DATABASES": []}, {"STRICT": "mistaken"}):
        with override_settings(PGFRESH=setting):
            assert {Maker.objects.count() for _ in range(4)} == {2}
            assert pgfresh.django.stats()["hits"] == 0


def test_a_watch_of_ones_own_is_neither_replaced_nor_removed(sql):
    for statement in install_sql(Watch("shop_tag")):
        sql.execute(statement)
    assert "pgfresh" not in manage("migrate")
    assert "has a watch of your own" in manage("pgfresh", "status", database="default")
    assert "Removed 5 watches" in manage("pgfresh", "uninstall", database="default")
    assert scopes(sql) == {"shop_tag": ()}
    assert sql.execute("SELECT to_regnamespace('pgfresh_log')").fetchone() == (None,)
    installation.uninstall(sql, "shop_tag")


def test_migrate_watches_a_child_that_was_added_later(sql, warm):
    sql.execute("CREATE TABLE old_makers () INHERITS (shop_maker)")
    try:
        assert "Installed the watch of public.shop_maker" in manage("migrate")
        assert "pgfresh" not in manage("migrate")
        hits = pgfresh.django.stats()["hits"]
        wait_until(lambda: Maker.objects.count() and pgfresh.django.stats()["hits"] > hits)
        assert warm(Maker.objects.count) == 2
        sql.execute("INSERT INTO old_makers SELECT * FROM shop_maker")
        assert Maker.objects.count() == 4
    finally:
        sql.execute("DROP TABLE old_makers")


def test_a_locked_table_does_not_fail_migrate(sql, monkeypatch):
    installation.uninstall(sql, "shop_maker")
    installation.uninstall(sql, "shop_tag")
    monkeypatch.setattr(installation, "LOCK_TIMEOUT", 0.05)
    with psycopg.connect(os.environ["DATABASE_URL"]) as writer:
        writer.execute("UPDATE shop_maker SET name = 'Held'")
        shown = manage("migrate")
    assert "public.shop_maker: another transaction held a lock" in shown
    assert "Installed the watch of public.shop_tag" in shown

    doctor = manage("pgfresh", "doctor", database="default")
    assert "shop_maker has no sound watch. Run: manage.py pgfresh install" in doctor
    assert "CommandError" in doctor
    assert "Installed the watch of public.shop_maker" in manage("pgfresh", "install", database="default")
    assert "CommandError" not in manage("pgfresh", "doctor", database="default")


def test_status():
    lines = [" ".join(line.split()) for line in manage("pgfresh", "status").splitlines()]
    assert "cached shop.Product shop_product, by id, maker_id" in lines
    assert "left out shop.Legacy it is unmanaged, and INCLUDE does not name it" in lines
    assert lines[lines.index("Database 'lite':") + 1] == "It is not PostgreSQL, and is left alone."


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({}, None),
        (["shop"], "must be a dictionary"),
        ({"exclude": ["shop"]}, "Did you mean 'EXCLUDE'?"),
        ({"EXCLUDE": "shop"}, "must be a list of apps and models"),
        ({"EXCLUDE": ["shop.Prodcut"]}, "no installed app or model"),
        ({"AUDIT": 5}, "from 0 to 1"),
        ({"DATABASES": ["nowhere"]}, "DATABASES has only default"),
        ({"DATABASES": ["lite"]}, "is not PostgreSQL"),
        ({"LISTENERS": {"default": "mysql://user:hunter2@host/shop"}}, "not postgresql://"),
    ],
)
def test_system_checks(setting, message):
    with override_settings(PGFRESH=setting):
        found = [problem.msg for problem in checks.run_checks(tags=["pgfresh"])]
    assert [message in text and "hunter2" not in text for text in found] == [True] * bool(message)


def test_the_deployment_check_names_connections_that_are_not_kept():
    with override_settings(PGFRESH={"DATABASES": ["default", "other"]}):
        [problem] = checks.run_checks(tags=["pgfresh"], include_deployment_checks=True)
    assert "'other' anew" in problem.msg


def test_a_model_over_something_that_is_no_tables_name(monkeypatch):
    monkeypatch.setattr("shop.models.Legacy._meta.db_table", '"shop"."public"."legacy"')
    assert "pgfresh" not in manage("migrate")
    assert "its db_table is not" in manage("pgfresh", "status", database="default")


def test_the_report_gives_advice_that_fits_django(sql):
    installation.uninstall(sql, "shop_tag")
    advice = {}
    with override_settings(PGFRESH={}):
        for model, table in ((Session, "django_session"), (Tag, "shop_tag")):
            assert len({model.objects.count() for _ in range(4)}) == 1
            [report] = [r for r in pgfresh.django.get_cache().report() if table in r.statement]
            advice[model] = f"{report.reason}. {report.remedy}"
    assert "django_session, which is left out (its reads never repeat). The PGFRESH" in advice[Session]
    assert advice[Tag].endswith("which has no watch. Run: manage.py pgfresh install")


def test_the_printed_sql_changes_nothing_and_does_what_the_command_would(sql):
    before = scopes(sql)
    removal = manage("pgfresh", "uninstall", sql=True)
    assert scopes(sql) == before
    sql.execute(removal)
    script = manage("pgfresh", "install", sql=True)
    assert sql.execute("SELECT to_regnamespace('pgfresh_log')").fetchone() == (None,)
    assert script.count("CREATE UNLOGGED TABLE pgfresh_log.changes") == 1
    sql.execute(script)
    assert scopes(sql) == before
    assert manage("pgfresh", "install", sql=True) == "-- No watch has to change.\n"
    assert "Removed 6 watches" in manage("pgfresh", "uninstall", database="default")  # they are the app's
    assert "only with install" in manage("pgfresh", "pause", sql=True)


def test_pause_and_resume(warm):
    warm(Maker.objects.count)
    assert "Paused." in manage("pgfresh", "pause", database="default")
    assert "is paused" in manage("pgfresh", "status", database="default")
    hits, cache = pgfresh.django.stats()["hits"], pgfresh.django.get_cache()
    assert {Maker.objects.count() for _ in range(4)} == {2}
    assert cache.stats()["hits"] == hits
    assert "Run: pgfresh resume" in [each.remedy for each in cache.report(1000)]
    assert "Resumed." in manage("pgfresh", "resume", database="default")
    wait_until(lambda: Maker.objects.count() and cache.stats()["hits"] > hits)
