from decimal import Decimal

import pytest

from retrieval import PgfreshError, Settings, Weights
from retrieval.request import Request


def parse(
    query_text="coat",
    body_shape=None,
    occasion=None,
    entity_types=None,
    filters=None,
    rule_boost=None,
    top_k=5,
    **more,
):
    return Request.parse(query_text, body_shape, occasion, entity_types, filters, rule_boost, top_k, **more)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("query_text", "x" * 4001),
        ("query_text", None),
        ("top_k", 0),
        ("top_k", 201),
        ("top_k", True),
        ("top_k", "5"),
        ("body_shape", "a\0"),
        ("occasion", 3),
        ("entity_types", [None]),
        ("entity_types", ["coat"] * 10_001),
        ("filters", ["size"]),
        ("filters", {"size": {"nested": 1}}),
        ("filters", {"size": float("nan")}),
        ("filters", {"size": "\ud800"}),
        ("filters", {1: 1}),
        ("filters", {"size": {}}),
        ("filters", {"size": {"gte": True}}),
        ("filters", {"updated": {"gte": "01/02/2026"}}),
        ("filters", {"updated": {"gte": "2026-02-30"}}),
        ("filters", {"updated": {"gte": "2026-01-01", "lt": 5}}),
        ("offset", -1),
        ("offset", 1001),
        ("min_score", "high"),
        ("min_score", float("nan")),
        ("rule_boost", {"coat": 1}),
        ("rule_boost", {1: float("inf")}),
        ("rule_boost", {2**70: 1}),
        ("rule_boost", dict.fromkeys(range(1001), 1)),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_a_bad_argument_is_refused_by_name(name, value):
    with pytest.raises(PgfreshError, match=name):
        parse(**{name: value})


def test_what_postgres_cannot_hold_separates_words():
    assert parse("wool\0coat \ud800 hat").text == "wool coat hat"


def test_one_type_need_not_be_in_a_list():
    assert parse(entity_types="coat").restriction.entity_types == ("coat",)


def test_a_restriction_needs_every_filter_and_any_of_its_values():
    admits = parse(occasion="work", filters={"size": [1.5, 2]}).restriction.admits
    assert admits("coat", {"occasion": ["work", "home"], "size": Decimal("1.50")}, {})
    assert not admits("coat", {"occasion": "work", "size": 3}, {})
    assert not admits("coat", {"size": 2}, {})


@pytest.mark.parametrize("weights", [(0, 0), (-1, 1), (1, float("nan"))])
def test_senseless_weights_are_refused(weights):
    with pytest.raises(PgfreshError, match="Weights"):
        Weights(*weights)


def test_settings_show_no_secret():
    settings = Settings(database_url="postgresql://u:hunter2@h/d", retrieval_embedding_api_key="hunter2")
    assert "hunter2" not in f"{settings} {settings!r}"
