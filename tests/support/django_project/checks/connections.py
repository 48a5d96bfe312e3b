"""Connections that are shared, used through the driver, or given loaders of their own."""

import threading

from django.db import connections
from shop.models import Maker

from pgfresh.queries import plans


def test_threads_that_share_a_connection_lose_no_write(sql, warm, monkeypatch):
    shared, discover = connections["default"], plans.discover
    writer = threading.Thread(target=lambda: shared.cursor().execute("INSERT INTO shop_tag VALUES ('new')"))

    def write_meanwhile(*arguments):
        if writer.ident is None:
            writer.start()
            writer.join(0.2)  # in vain, if it waits for its turn
        return discover(*arguments)

    monkeypatch.setattr(plans, "discover", write_meanwhile)
    shared.inc_thread_sharing()
    warm(Maker.objects.filter(name__endswith="shared").exists)
    writer.join()
    shared.dec_thread_sharing()
    assert sql.execute("SELECT count(*) FROM shop_tag").fetchone() == (2,)
