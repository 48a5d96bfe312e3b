"""Real processes: killed, racing each other, and following changes."""

import json
import shutil
import signal
from contextlib import closing

import psycopg

from retrieval.ingest.embedding import BATCH
from tests.support.knowledge import add
from tests.support.openai_server import Reply, failure
from tests.support.waiting import wait_until

DOCUMENTS = 150
STATE = (
    "SELECT key, title, status, attributes, source, input_hash, position, content, terms, embedding, "
    "ARRAY(SELECT target_key FROM kb_link l WHERE l.entity_id = e.id) "
    "FROM kb_entity e JOIN kb_document d ON d.entity_id = e.id JOIN kb_chunk c ON c.entity_id = e.id "
    "JOIN kb_passage p ON p.chunk_id = c.id LEFT JOIN kb_vector USING (content_hash) ORDER BY key, position",
    "SELECT * FROM kb_term ORDER BY term",
    "SELECT passages, mean_length FROM kb_statistics",
    "SELECT (SELECT count(*) FROM kb_entity), (SELECT count(*) FROM kb_derived), count(*) FROM kb_vector",
    "SELECT indexname FROM pg_indexes WHERE tablename = 'kb_vector' ORDER BY 1",
)
EMBEDDED = "SELECT content FROM kb_chunk JOIN kb_passage ON chunk_id = id JOIN kb_vector USING (content_hash)"


def records():
    return [
        {"id": n, "text": f"# One\n\nfirst {n}\n\n# Two\n\n[[{n + 1}]]", "n": n} for n in range(DOCUMENTS)
    ]


def state(url):
    with closing(psycopg.connect(url)) as connection:
        return [connection.execute(query).fetchall() for query in STATE]


def texts(server):
    return [text for request in server.requests for text in request.body["input"]]


async def test_a_rerun_after_kill_9_ends_as_a_clean_run_does(
    running, run, docs, server, endpoint, column, kb_dsn, databases, kb_template
):
    command = "ingest", docs.records("all.jsonl", *records()), "--publish"
    usual = server.reply

    def hang_midway(request):
        reply = usual(request)
        return Reply(hang=True) if len(server.requests) == 4 else reply

    server.reply = hang_midway
    with running(*command, **endpoint) as process:
        wait_until(lambda: len(server.requests) == 4, timeout=60)
    assert process.returncode == -signal.SIGKILL
    assert 0 < len(column("SELECT id FROM kb_entity")) < DOCUMENTS
    await run(*command, **endpoint)
    assert 0 < len(texts(server)) - 2 * DOCUMENTS <= BATCH

    clean = databases.create(template=kb_template)
    await run(*command, DATABASE_URL=clean, **endpoint)
    assert state(kb_dsn) == state(clean)


def test_two_ingests_at_once_neither_deadlock_nor_duplicate(running, docs, server, endpoint, sql, column):
    forwards, backwards = docs.records("a.jsonl", *records()), docs.records("b.jsonl", *reversed(records()))
    options = "--source", "export", "--publish", "--prune", "--json"
    waiting = "SELECT pid FROM pg_locks WHERE relation = 'kb_document'::regclass AND NOT granted"
    sql.execute("BEGIN; LOCK kb_document")  # so that they start together
    with (
        running("ingest", forwards, *options, **endpoint) as first,
        running("ingest", backwards, *options, **endpoint) as second,
    ):
        wait_until(lambda: len(column(waiting)) == 2, timeout=60)
        sql.execute("COMMIT")
        reports = [json.loads(process.communicate(timeout=60)[0]) for process in (first, second)]
    assert (first.returncode, second.returncode) == (0, 0)
    assert sum(report["added"] for report in reports) == DOCUMENTS
    assert len(column(EMBEDDED)) == len(texts(server)) == 2 * DOCUMENTS


def test_watch_follows_a_folder(running, docs, column):
    def stored():
        return column("SELECT content FROM kb_chunk ORDER BY content")

    gone = docs.write("a.md", "first")
    with running("ingest", docs, "--watch", "--prune", "--json") as process:
        assert json.loads(process.stdout.readline())["added"] == 1
        docs.write("broken.json", "{")
        for n in range(20):
            docs.write("new/b.md", f"draft {n}")
        report = json.loads(process.stdout.readline())
        assert (report["added"], report["failed"], stored()) == (1, 1, ["draft 19", "first"])
        gone.unlink()
        (docs.path / "broken.json").unlink()
        wait_until(lambda: stored() == ["draft 19"])
        process.terminate()
        assert "Traceback" not in process.communicate(timeout=10)[1]


def test_watch_finds_a_folder_that_was_replaced(running, docs, column, tmp_path):
    def arrives(text):
        docs.write("a.md", text)
        wait_until(lambda: column("SELECT content FROM kb_chunk") == [text], timeout=30)

    docs.write("a.md", "first")
    with running("ingest", docs, "--watch") as process:
        arrives("second")
        for remove in shutil.rmtree, lambda path: path.rename(tmp_path / "old"):
            remove(docs.path)
            arrives("rebuilt")
            arrives("edited")
        process.terminate()
        assert "Traceback" not in process.communicate(timeout=10)[1]


def test_embed_follows_sql_through_failures(running, sql, server, endpoint, column):
    add(sql, "a", "before")
    with running("embed", "--follow", **endpoint) as process:
        assert process.stdout.readline() == "Embedded 1 chunk.\n"
        sql.execute("UPDATE kb_entity SET title = 'Renamed'")
        assert process.stdout.readline() == "Embedded 1 chunk.\n"
        server.script.append(failure(401))
        add(sql, "b", "refused at first")
        assert "keeps trying" in process.stderr.readline()
        sql.execute(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
            "WHERE datname = current_database() AND usename = current_user AND pid <> pg_backend_pid()"
        )
        add(sql, "c", "unheard", status="draft")
        wait_until(lambda: len(column(EMBEDDED)) == 3, timeout=30)
        process.terminate()
        assert "Traceback" not in process.communicate(timeout=10)[1]
