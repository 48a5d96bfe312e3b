"""The estimate of a value's memory, against what Python really allocated for it."""

import gc
import tracemalloc
from dataclasses import dataclass
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from pydantic import BaseModel

from pgfresh.values.sizes import size_of


@dataclass
class Book:
    title: str
    price: Decimal


class Model(BaseModel):
    title: str
    price: Decimal


def rows():
    return [{"title": f"Book {n}", "price": Decimal(n)} for n in range(500)]


SHAPES = {
    "dicts": rows,
    "one large row among many": lambda: [*rows(), {"title": "x" * len(rows()) * 4000}],
    "one text many times": lambda: ["x" * len(rows()) * 100] * 500,
    "long keys": lambda: {f"{n:0200}": 1 for n in range(500)},
    "dataclasses": lambda: [Book(**row) for row in rows()],
    "pydantic models": lambda: [Model(**row) for row in rows()],
    "a view of an array": lambda: np.ones(100_000)[:10],
    "an array of objects": lambda: np.array([f"{n:0200}" for n in range(500)], dtype=object),
    "a data frame": lambda: pd.DataFrame(rows()),
}


@pytest.mark.parametrize("make", SHAPES.values(), ids=SHAPES)
def test_the_estimate_is_within_a_factor_of_two(make):
    make()  # the first call also fills the libraries' own caches
    gc.collect()
    tracemalloc.start()
    try:
        value = make()
        allocated, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert 0.5 < size_of(value) / allocated < 2
