"""Values that Django's own fields and functions send."""

import datetime
import ipaddress

import pytest
from django.db.backends.postgresql.psycopg_any import DateTimeTZRange, Inet, NumericRange
from django.db.models import Case, Count, F, TextField, Value, When
from django.db.models.expressions import RawSQL
from django.db.models.functions import Concat, JSONArray, JSONObject, TruncMonth
from shop.models import Maker, Product

BAND = Case(When(price__gt=400, then=Value("dear")), default=Value("cheap"))
YEAR = DateTimeTZRange(*(datetime.datetime(year, 1, 1, tzinfo=datetime.UTC) for year in (2020, 2021)))


def selected(sql, *values):
    return Product.objects.filter(id=1).values_list(RawSQL(sql, values, output_field=TextField()))


QUERIES = {
    "JSON keys": Product.objects.values_list(JSONObject(cost="price", unit=Value("p"))).order_by("id"),
    "JSON array": Product.objects.values_list(JSONArray("price", Value("p"))).order_by("id"),
    "concat": Maker.objects.values_list(Concat("name", Value("!"), output_field=TextField())).order_by("id"),
    "grouped": Product.objects.values(band=BAND).annotate(n=Count("id")).order_by(BAND),
    "months": Product.objects.values(month=TruncMonth("added"))
    .annotate(n=Count("id"))
    .order_by(TruncMonth("added")),
    "distinct": Product.objects.values_list(F("price") / 100).distinct().order_by(F("price") / 100),
    "range of times": selected("(added <@ %s)::text", YEAR),
    "range of numbers": selected("(price <@ %s::int4range)::text", NumericRange(1, 500)),
    "address": selected("host(%s)", Inet(str(ipaddress.ip_address("10.0.0.1")))),
}


@pytest.mark.parametrize("name", QUERIES)
def test_what_fields_and_functions_send_is_cached(warm, name):
    expected = list(QUERIES[name].all())
    assert warm(lambda: list(QUERIES[name].all())) == expected
