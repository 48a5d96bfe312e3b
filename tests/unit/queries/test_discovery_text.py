"""The parts of discovery that need no server."""

import datetime
import enum

import asyncpg
import pytest
from hypothesis import given
from hypothesis import strategies as st
from psycopg.types.multirange import Multirange
from psycopg.types.range import Range

from pgfresh.queries.discovery import first_look, mentions_clock, tree
from pgfresh.queries.discovery.findings import UnreadableError
from pgfresh.queries.discovery.lexing import strings, without_comments

LOOKS = {
    "read": [
        "select 1",
        " /* a /* nested; */ b */ -- c;\n WITH x AS (SELECT 1) TABLE x; -- end",
        "(VALUES (1));;",
        """SELECT ';', 'it''s;', ";", $$;$$, $a$ $$; $a$, E'\\';', a$b$, '\\';""",
        "SELECT E'a' -- continued\n '\\';'",
    ],
    "transaction": [
        "BEGIN",
        "start transaction isolation level serializable, read only;",
        'ROLLBACK TO SAVEPOINT "s;1"',
        "RELEASE sa_savepoint_1",
        "COMMIT AND CHAIN",
    ],
    "other": [
        "",
        "-- SELECT",
        "/* SELECT",
        "selected",
        '"select"',
        "SET search_path = a",
        "SELECT 1; DELETE FROM t",
        "SELECT '\\'; DELETE FROM t --'",
        "SELECT a$b$; DELETE FROM t --$b$",
        "SELECT 1 --\r; DELETE FROM t",
        "SELECT $$;",
        "BEGIN; DELETE FROM t",
        "COMMIT PREPARED 'x'",
    ],
}


@pytest.mark.parametrize(("look", "sql"), [(look, sql) for look, texts in LOOKS.items() for sql in texts])
def test_first_look(look, sql):
    assert first_look(sql) == look


@pytest.mark.parametrize("piece", ["/*", "'", "E'\\", "$a", "$a$ $b$", "E'' ", "E''--\n", '"'])
def test_first_look_ends_on_long_and_unclosed_text(piece):
    assert first_look("SELECT " + piece * 50_001 + "; x") == "other"


class When(enum.Enum):
    TODAY = 1


def test_mentions_clock():
    endless = []
    endless.append(endless)
    may = ["NOW", " today 10:00", b"now", [["yesterday"]], '(1,n"o"w)', r"{n\ow}", {"a": "tomorrow"}]
    may += [
        Range("now", None),
        asyncpg.Range("now"),
        Multirange([Range("today")]),
        When.TODAY,
        object(),
        endless,
    ]
    day = datetime.date(2020, 1, 1)
    cannot = [None, 1, "2020-01-01", "unknown", day, [day, None], Range(day, None), asyncpg.Range(day)]
    assert [value for value in may if not mentions_clock(value)] == []
    assert [value for value in cannot if mentions_clock(value)] == []


def test_a_tree_with_awkward_names_and_wrapped_lines():
    node = tree.parse("{RTE :name :a\\ \\)\\\nb :none <> :text \\<> :list (o 1\n2) :datum 2 [ -1\n1 0 0 ]}")
    assert node.kind == "RANGETBLENTRY"
    assert list(node.fields) == ["name", "none", "text", "list", "datum"]
    assert (node.has("none"), node.has("text"), node.oids("list")) == (False, True, ["1", "2"])
    assert node.fields["datum"] == b"\xff\x01"


@pytest.mark.parametrize(
    "text",
    ["", "{A :b}", "{A b c}", "{A :b 1 :b 2}", "({A)}", "() ()", "(" * 100_000, "(\n" + "\\(" * 39 + "\n)"],
)
def test_a_malformed_tree_is_refused(text):
    with pytest.raises(UnreadableError):
        tree.parse(text)


@given(
    st.lists(st.sampled_from(["{A", "{", "}", "(", ")", ":b", ":c", "<>", "1 [ 2 ]", "1 [ - ]", "\\", "x"]))
)
def test_any_text_gives_a_tree_or_is_refused(tokens):
    try:
        tree.parse(" ".join(tokens))
    except UnreadableError:
        return
    assert tokens.count(")") <= tokens.count("(")


@pytest.mark.parametrize(
    ("sql", "bare"),
    [
        ("SELECT 1 /*traceparent='00-1',route='%%2Fa'*/", "SELECT 1"),
        ("/*dddbs='a'*/ SELECT a - 1 / $1 /*b*/;", "SELECT a - 1 / $1;"),
        ("SELECT a/*x /* nested */ */b -- end", "SELECT a b"),
        ("SELECT '\\d' /*a*/", "SELECT '\\d'"),
        ("/*+ SeqScan(t) */ SELECT 1 /*a*/", "/*+ SeqScan(t) */ SELECT 1"),
        ("SELECT 1 -- a /*\n+ 1 -- */", "SELECT 1  \n+ 1"),
        ("SELECT 1 /* %s */", None),
        ("SELECT '/* a */', \"-- b\", $$/* c */$$, $x$ -- d $x$", None),
        ("SELECT E'\\' /* a */'", None),
        ("SELECT 'open /* a */", None),
        ("SELECT 1 /* open /* a */", None),
        ("/* shard_id: 2 */ SELECT 1", None),
        ("SELECT 1 /* pgdog_sharding_key: 7 */", None),
        ("SELECT shard::text FROM t /* route='shard' */", "SELECT shard::text FROM t"),
    ],
)
def test_comments_are_dropped_unless_they_can_matter(sql, bare):
    assert without_comments(sql) == (bare or sql)


@given(st.lists(st.sampled_from([*"'\"\\$*/-;Ea1 \n", "/*", "*/", "--", "$$", "/*a*/"]), max_size=12))
def test_dropping_comments_changes_no_string(parts):
    sql = "SELECT " + "".join(parts)
    assert strings(without_comments(sql)) == strings(sql)
    assert first_look(without_comments(sql)) == first_look(sql)
