"""Watches and table names as data."""

import enum
import itertools
import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st

from db_triggers.errors import InputError
from db_triggers.names import TableName
from db_triggers.watches.watch import compared_columns, covers, install_command
from pgfresh import Watch

names = st.text(st.characters(exclude_characters="\0"), min_size=1)
columns = st.sampled_from("ab")
watches = st.builds(
    Watch,
    st.just("t"),
    where=st.dictionaries(columns, st.lists(st.sampled_from(["0", None]), min_size=1)),
    columns=st.lists(columns),
    scope=st.none() | columns,
)


@given(st.none() | names, names)
def test_a_name_reads_back(schema, name):
    table = TableName(schema, name)
    assert TableName.parse(str(table)) == TableName.parse(table.sql) == table


def test_unquoted_names_fold_as_in_sql():
    assert TableName.parse(' Shop."Order Items" ') == ("shop", "Order Items")
    assert TableName.parse("ÉTÉ") == (None, "ÉtÉ")


def test_spellings_of_one_watch_are_equal_and_survive_repr_and_pickle():
    status = enum.Enum("Status", {"LIVE": "live"}, type=str)
    watch = Watch("Products", where={"b": [True, None], "a": status.LIVE}, columns=["y", "x", "x"])
    same = Watch('"products"', where={"a": ["live"], "b": [None, "true"]}, columns=("x", "y"))
    assert len({watch, same, eval(repr(watch)), pickle.loads(pickle.dumps(watch))}) == 1
    assert install_command(watch) == (
        "pgfresh install products --where a=live --where b=true --where 'b IS NULL' --columns x,y"
    )


def notifies(watch, old, new):
    def matches(row):
        return row and all(row[column] in values for column, values in watch.where.items())

    changed = not (old and new) or any(
        old[column] != new[column] for column in compared_columns(watch) or old
    )
    return bool(changed and (matches(old) or matches(new)))


@given(watches, watches)
def test_a_watch_that_covers_another_misses_none_of_its_writes(watch, other):
    rows = [
        None,
        *(dict(zip("abc", row, strict=True)) for row in itertools.product(["0", "1", None], repeat=3)),
    ]
    assert covers(watch, watch)
    if covers(watch, other):
        assert all(notifies(watch, *w) >= notifies(other, *w) for w in itertools.product(rows, repeat=2))


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        ("a; DROP TABLE b", {}, "not a table name"),
        ("a.b.c", {}, "not a table name"),
        ("t", {"where": "a = 1"}, "maps columns to values"),
        ("t", {"where": {"a": []}}, "Cannot filter"),
        ("t", {"where": {"a": 1.5}}, "Cannot filter"),
        ("t", {"where": {"a": b"xy"}}, "Cannot filter"),
        ("t", {"columns": "price"}, "list of names"),
        ("t", {"scope": ""}, "not a column name"),
    ],
)
def test_mistakes_are_named(table, options, message):
    with pytest.raises(InputError, match=message):
        Watch(table, **options)
