"""`pgfresh source`, and what `doctor` and `serve` make of a source."""

from tests.integration.serving.service import serving
from tests.support.articles import ROWS, TABLE
from tests.support.waiting import wait_until

ADD = (
    "source add articles --title title --text body --where status=published --attributes tenant,views".split()
)


def test_from_a_table_to_a_search_and_back(cli, sql):
    sql.execute(f"{TABLE}; {ROWS}")
    assert "Added 2" in cli(*ADD).stdout
    assert "articles/1" in cli("search", "coat").stdout

    sql.execute("UPDATE articles SET status = 'draft' WHERE id = 1")
    assert "2 documents, 1 queued" in cli("source", "list").stdout
    assert cli.json("source", "sync")["removed"] == 1

    sql.execute("ALTER TABLE articles RENAME body TO content")
    assert "withheld. public.articles has no column 'body'" in cli("doctor", status=1).stdout
    assert cli.json("source", "remove", "articles") == {"removed": 1}


async def test_serve_can_be_the_worker(kb, cli, sql):
    with serving(cli, "--sync") as service:
        sql.execute("INSERT INTO articles VALUES (3, 'Hat', 'felt')")
        wait_until(lambda: "articles/3" in service.search("felt").text)
        assert service.metrics()["pgfresh_source_queued", "articles"] == 0
