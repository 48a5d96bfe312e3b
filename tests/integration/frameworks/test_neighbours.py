"""Another ORM's objects, and the libraries with which tests move the clock."""

import freezegun
import pytest
import time_machine
from tortoise import Tortoise, fields, models

from pgfresh import cached
from tests.support.shop import awarm, fresh_warnings, listen, logged, products, reader, warm
from tests.support.waiting import wait_until

__all__ = ["fresh_warnings", "listen", "products"]


class Shop(models.Model):
    class Meta:
        table = "shops"


class Product(models.Model):
    price = fields.IntField()
    shop = fields.ForeignKeyField("tests.Shop", related_name="products")

    class Meta:
        table = "products"


__models__ = [Shop, Product]


async def test_tortoises_models_are_results_though_they_can_be_awaited(products, dsn, db, listen, caplog):
    db.execute("CREATE TABLE shops AS SELECT 1 AS id")
    listener = listen()

    @cached(listener, "products")
    async def product():
        return await Product.get(id=1)

    @cached(listener, "products")
    async def shops():
        return await Shop.all().prefetch_related("products")

    @cached(listener, "products")
    async def unread():
        return Product.all()

    await Tortoise.init(db_url=dsn.replace("postgresql:", "asyncpg:"), modules={"tests": [__name__]})
    try:
        (await awarm(product)).price = 0
        assert (await product()).price == 10
        [shop] = await awarm(shops)
        assert [(each.price, each.shop_id) for each in shop.products] == [(10, 1)]
        assert logged(caplog) == []
        assert [(await unread()).model for _ in range(3)] == 3 * [Product]
        assert unread.stats()["hits"] == 0
    finally:
        await Tortoise.close_connections()


@pytest.mark.parametrize("year", [2001, 2099])
@pytest.mark.parametrize(
    "move", [freezegun.freeze_time, time_machine.travel], ids=["freezegun", "time-machine"]
)
def test_hits_go_on_while_the_clock_is_moved_and_afterwards(products, db, listen, move, year):
    listener = listen(max_staleness=0.2)
    price, freshness = reader(listener, db), listener.feed.freshness

    def stays_leased():
        """By the listener's own timer, as none of these calls asks it for anything."""
        lease = freshness.lease
        wait_until(lambda: freshness.lease > lease + 0.1)
        return warm(price)

    warm(price)
    with move(f"{year}-01-01"):
        assert stays_leased() == 10
    assert stays_leased() == 10
    assert listener.status().reconnects == 0
