"""The public API as a user's type checker sees it. Each `type: ignore` marks a mistake that it must catch."""

from typing import assert_type

from pgfresh import Listener, ListenerStatus, Watch, cached, install_sql
from pgfresh.core.store import Store

listener = Listener(lambda: "dbname=shop", max_staleness=0.5)


@cached(listener, "products", ttl=300, connection="session", scope="shop_id", copy=list)
async def prices(session: object, shop_id: int, *, currency: str = "EUR") -> list[int]:
    return []


@cached(listener, "products", vary=lambda: "tenant", bypass=lambda: False, strict=True)
def title(sku: str) -> str:
    return sku


class Shop:
    @cached(listener, "products", ignore="self")
    def price(self, sku: str) -> int:
        return 0

    @staticmethod
    @cached(listener, "products")
    def tax(country: str) -> float:
        return 0


async def use() -> None:
    assert_type(await prices(None, shop_id=1), list[int])
    assert_type(title("a"), str)
    assert_type(title.stats()["hits"], int)
    assert_type(Shop().price("a"), int)
    assert_type(Shop.price(Shop(), "a"), int)
    assert_type(Shop.tax("a"), float)
    Shop().price.clear()
    async with listener as started:
        assert_type(started.status(), ListenerStatus)
    assert_type(install_sql(Watch("products", where={"status": ["a", None], "id": 1})), list[str])
    assert_type(Store[str, int](max_entries=1, ttl=1).get("a"), int | None)

    title(1)  # type: ignore[arg-type]
    Shop().price()  # type: ignore[call-arg]
    await prices(None, 1, "EUR")  # type: ignore[call-arg]
    Listener("dbname=shop", 1.0)  # type: ignore[call-arg]
