"""A price lookup on Flask and psycopg. Under `gunicorn --preload`, each worker starts its own listener."""

import os

import psycopg
from flask import Flask, abort

from pgfresh import Listener, cached

DATABASE_URL = os.environ["DATABASE_URL"]

app = Flask(__name__)
listener = Listener(DATABASE_URL)
listener.start()  # optional: a wrong URL then stops the app from starting


# It opens its own connection, which sees committed data alone, so it needs no connection=.
@cached(listener, "products", ttl=300, scope="shop_id")
def price_list(shop_id: int) -> dict[str, int]:
    with psycopg.connect(DATABASE_URL) as connection:
        rows = connection.execute("SELECT sku, price_cents FROM products WHERE shop_id = %s", [shop_id])
        return dict(rows.fetchall())


@app.get("/shops/<int:shop_id>/prices/<sku>")
def price(shop_id: int, sku: str):
    cents = price_list(shop_id).get(sku)
    if cents is None:
        abort(404)
    return {"price_cents": cents, "worker": os.getpid()}


@app.get("/stats")
def stats():
    return {"serving": listener.status().serving, **price_list.stats()}
