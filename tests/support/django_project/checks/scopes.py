"""Which scopes a model's table gets, and which writes they spare a result."""

import pytest
from assets.models import Device, Note
from checks.commands import manage, scopes
from django.contrib.contenttypes.models import ContentType
from django.core import checks
from django.test import override_settings

import pgfresh.django
from db_triggers.names import TableName
from db_triggers.watches import ddl, installation
from db_triggers.watches.watch import encode_filter
from pgfresh import Watch
from pgfresh.django.watches import MARK
from tests.support import first_log

LINKS = [f"{name}_id" for name in "maker seller buyer owner lender shipper insurer mender".split()]
IMPLIED = ("id", "slug", "serial", *LINKS)
SECOND = "UPDATE assets_device SET state = state || '!' WHERE id = 2"
FIRST = SECOND.replace("2", "1")


@pytest.fixture(autouse=True)
def devices(sql):
    sql.execute("DELETE FROM assets_note; DELETE FROM assets_device")
    for n in (1, 2):
        Device.objects.create(id=n, slug=f"d{n}", maker_id=1, mender_id=n, status=f"s{n}")
    yield
    manage("migrate")


@pytest.fixture
def follows_only(warm, sql):
    """Checks that a read still hits after the first write, and changes with the second."""

    def check(read, harmless, telling):
        before = warm(read)
        misses = pgfresh.django.stats()["misses"]
        sql.execute(harmless)
        assert (read(), pgfresh.django.stats()["misses"]) == (before, misses)
        sql.execute(telling)
        assert read() != before

    return check


def test_keys_and_single_unique_columns_are_scopes(sql):
    found = scopes(sql)
    assert found["assets_device"] == IMPLIED
    assert found["assets_note"] == ("id", "about", "kind_id")
    assert found["assets_router"] == ("device_ptr_id",)


@pytest.mark.parametrize(
    "lookup",
    [
        {"mender": 1},
        {"slug": "d1"},
        {"maker": 1, "mender": 1},
        {"pk": 1, "pk__in": Device.objects.filter(status__startswith="s")},
    ],
    ids=["eighth key", "slug", "two keys", "subquery"],
)
def test_a_write_to_another_row_spares_the_result(lookup, follows_only):
    follows_only(lambda: Device.objects.get(**lookup).status, SECOND, FIRST)


def test_a_function_is_spared_too_and_a_slug_that_is_taken_later_is_seen(follows_only):
    runs = []

    @pgfresh.django.cached
    def find(slug):
        runs.append(slug)
        return list(Device.objects.filter(slug=slug).values_list("id", flat=True))

    renamed = "UPDATE assets_device SET slug = 'free' WHERE id = 2"
    follows_only(lambda: list(Device.objects.filter(slug="free")), SECOND, renamed)
    assert [find("d1") for _ in range(4)] == [[1]] * 4
    runs.clear()
    Device.objects.filter(id=2).update(status="gone")
    assert (find("d1"), runs) == ([1], [])
    Device.objects.filter(id=1).update(slug="other")
    assert find("d1") == []


@pytest.mark.parametrize(("model", "about"), [(Device, 2), (Note, 1)])
def test_a_generic_relation_follows_its_own_object(model, about, follows_only):
    device = Device.objects.get(id=1)
    ours, other = (ContentType.objects.get_for_model(each).id for each in (Device, model))
    note = "INSERT INTO assets_note (kind_id, about) VALUES ({}, {})"
    follows_only(device.notes.count, note.format(other, about), note.format(ours, 1))


def test_the_setting_chooses_a_tables_scopes(sql, follows_only):
    with override_settings(PGFRESH={"SCOPES": {"assets.device": ["status", "maker"], "assets.Note": []}}):
        assert "Installed 2 watches" in manage("migrate")
        assert (scopes(sql)["assets_device"], scopes(sql)["assets_note"]) == (("state", "maker_id"), ())
        follows_only(Device.objects.filter(status="s1").count, SECOND, FIRST)
    manage("migrate")
    assert scopes(sql)["assets_device"] == IMPLIED


@pytest.mark.parametrize("is_marked", [True, False])
def test_a_watch_from_the_last_release_gains_scopes_unless_someone_chose_it(is_marked, sql):
    installation.uninstall(sql, "assets_device")
    first_log.install(sql, old := Watch("assets_device", via="log", scope=["id", *LINKS[:5]]))
    if is_marked:
        sql.execute(ddl.comment_sql(TableName(None, "assets_device"), MARK + encode_filter(old)))
    manage("migrate")
    assert scopes(sql)["assets_device"] == (IMPLIED if is_marked else old.scope)
    with override_settings(PGFRESH={"SCOPES": {"assets.Device": ["id"]}}):
        assert ("run `pgfresh uninstall public.assets_device`" in manage("migrate")) != is_marked
    installation.uninstall(sql, "assets_device")


@pytest.mark.parametrize(
    ("chosen", "message"),
    [
        ({"assets.Device": ["id", "maker", "seller_id", "serial", "status"]}, None),
        ({"shop.Product_tags": ["tag"]}, None),
        (["assets.Device"], "must be a list of fields for each model"),
        ({"assets.Device": "id"}, "must be a list of fields for each model"),
        ({"assets": ["id"]}, "no installed model"),
        ({"assets.Device": ["slgu"]}, "no column of that model's own table. It has: id, maker,"),
        ({"assets.Router": ["slug"]}, "It has: device_ptr, ports."),
        ({"shop.Product": ["tags"]}, "no column of that model's own table"),
        ({"assets.Device": ["sold"]}, "whose type is date"),
        ({"shop.Legacy": ["id"]}, "gets no watch: it is unmanaged"),
    ],
)
def test_system_checks(chosen, message):
    with override_settings(PGFRESH={"SCOPES": chosen}):
        found = [problem.msg for problem in checks.run_checks(tags=["pgfresh"])]
    assert [message in text for text in found] == [True] * bool(message), found
