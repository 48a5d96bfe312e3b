"""Which IN lists are folded, and that no two different statements come to share a key."""

import pytest

from pgfresh.connections.wire import Binding
from pgfresh.queries.lists import fold, identity
from pgfresh.queries.parameters import Bound, Template


@pytest.mark.parametrize(
    ("sql", "folded", "slots"),
    [
        ("a IN ($1, $2, $3) AND b = $4", "a IN ($1, $1) AND b = $2", ((0, 1, 2), 3)),
        ("b = $2 AND a not in($1)", "b = $1 AND a not in($2, $2)", (1, (0,))),
        (
            "a IN ($1::NUMERIC(9, 2),$2::NUMERIC(9, 2))",
            "a IN ($1::NUMERIC(9, 2), $1::NUMERIC(9, 2))",
            ((0, 1),),
        ),
        ("(a, b) IN (($1, $2), ($3, $4))", "(a, b) IN (($1, $2), ($1, $2))", ((0, 2), (1, 3))),
        ("a IN ($1, $2) OR b IN ($1, $2)", "a IN ($1, $1) OR b IN ($1, $1)", ((0, 1),)),
        ("a IN ($1::int, $2::text)", "a IN ($1::int, $2::text)", (0, 1)),
        ("a IN ($1) AND s = 'IN (%s)'", "a IN ($1, $1) AND s = 'IN (%s)'", ((0,),)),
    ],
)
def test_a_list_becomes_one_parameter(sql, folded, slots):
    found, indexes = fold(sql), (0, 1, 2, 3)
    assert (found.sql, tuple(indexes[slot] for slot in found.slots)) == (folded, slots)


@pytest.mark.parametrize(
    "sql",
    [
        "a IN ($1, 2)",
        "a IN ($2, $1)",
        "a IN ($1, $2) AND b = $1",
        "s = 'IN ($1, $2)'",
        "POSITION(a IN ($1)) > 0",
    ],
)
def test_what_folding_could_change_is_left_alone(sql):
    assert fold(sql) is None


def test_each_drivers_lists_are_one_statement():
    assert identity("a IN ($1::INT) AND b = $2") == identity("a IN ($1::INT, $2::INT) AND b = $3")
    assert identity("a IN (%(a_1)s)") == identity("a IN (%(a_1)s, %(a_2)s)") != identity("b IN (%(a_1)s)")


def bound(first, second):
    lists = [", ".join(["%s"] * len(each)) for each in (first, second)]
    sql = "a IN ({}) AND b IN ({})".format(*lists)
    return Bound(*Template.parse(sql, Binding.CLIENT, has_values=True).bind([*first, *second]))


def test_lists_share_a_plan_but_no_results():
    one, other = bound([1, 2], [2**40]), bound([1], [2, 2**40])
    assert (one.sql, one.shapes) == (other.sql, other.shapes) == bound([None, 2**20], [1])[:2]
    assert one.tokens != other.tokens


def test_a_list_of_several_types_is_examined_as_it_stands():
    assert bound([1, "1"], [1]).sql == "a IN ($1, $2) AND b IN ($3)"
    assert bound([1, 2**70], [1]).sql == "a IN ($1, $2) AND b IN ($3)"
