"""Made database.sql, log.sql and ../0.2.json. It runs under release 0.2 (commit 6ca169a):

PYTHONPATH=CHECKOUT_OF_THE_RELEASE python tests/releases/0.2/fill.py
"""

import asyncio
import hashlib
import json
import re
import subprocess
import tempfile
from pathlib import Path

import psycopg

from pgfresh import Watch, install_sql
from retrieval import Document, KnowledgeBase, Settings, migrate
from retrieval.apps.local_postgres import throwaway_server
from retrieval.graph import KnowledgeGraph

HERE = Path(__file__).parent
TABLES = """
    CREATE TABLE products (id int PRIMARY KEY, price int);
    CREATE TABLE orders (id int PRIMARY KEY, shop_id int, total int);
    CREATE TABLE events (id int, year int, status text, total int) PARTITION BY LIST (year);
    CREATE TABLE events_2026 PARTITION OF events FOR VALUES IN (2026);
    CREATE TABLE articles (id int PRIMARY KEY, title text, body text, status text, tenant text);
"""
WATCHES = [
    Watch("products", columns=["price"], scope="id"),
    Watch("orders", scope=["id", "shop_id"], via="log"),
    Watch("events", where={"status": "live"}, columns=["total"], via="log"),
]
ROWS = """
    INSERT INTO products VALUES (1, 10), (2, 20);
    INSERT INTO orders VALUES (1, 1, 10), (2, 2, 20);
    INSERT INTO events VALUES (1, 2026, 'live', 10);
    INSERT INTO articles VALUES
        (1, 'Scarves', 'Fold a silk scarf.', 'published', 'acme'),
        (2, 'Gloves', 'Oil leather gloves.', 'published', 'acme'),
        (3, 'Belts', 'Roll a suede belt.', 'draft', 'acme');
"""
DOCUMENTS = [
    Document("hats.md", "Hats", "A felt hat must dry slowly."),
    Document("coats.md", "Coats", "Brush a wool coat. [More](hats.md)", attributes={"season": "winter"}),
    Document("boots.md", "Boots", "Wax boots in autumn."),
]


class Topics:
    name = "topics"

    def embed(self, texts):
        topics = (("coat", "jacket"), ("hat", "beret"), ("boot", "shoe"))
        return [[0.01 + any(word in text.lower() for word in topic) for topic in topics] for text in texts]


class Brief:
    name = "brief"

    def complete(self, system, user, *, max_tokens, temperature=0.0, json_schema=None):
        return "On looking after clothes."


async def keywords():
    return ["wool"]


async def fill(url):
    async with KnowledgeBase(Settings(database_url=url), embedding=Topics(), language_model=Brief()) as kb:
        await kb.ingest(*DOCUMENTS, summarize=True)
        await kb.publish("coats.md", "hats.md")
        await kb.search("zebra", filters={"season": "summer"})  # leaves a gap
        await kb.derived("keywords", version=1).get_or_compute("Brush wool.", keywords)
        await kb.sources.add(
            "articles", title="title", text="body", where={"status": "published"}, attributes=["tenant"]
        )
        await kb.sources.sync()
        graph = KnowledgeGraph(kb)
        with tempfile.NamedTemporaryFile("w", suffix=".csv") as triples:
            print("coat,material,wool\nhat,material,felt", file=triples, flush=True)
            await graph.load(triples.name)
        await graph.teach([{"text": "which fabric is a coat?", "relations": ["material"]}])


with throwaway_server() as server, psycopg.connect(server.url, autocommit=True) as db:
    assert migrate.upgrade(server.url, advise=print)[:2] == (None, "0005"), "Run this under release 0.2."
    db.execute(TABLES)
    for watch in WATCHES:
        db.execute(";".join(install_sql(watch)))
    db.execute(ROWS)
    asyncio.run(fill(server.url))
    db.execute("UPDATE articles SET body = 'Wash cotton gloves.' WHERE id = 2")  # stays in the queue
    command = [server.bin / "pg_dump", "--inserts", "--no-owner", "--no-comments", server.url]
    dump = subprocess.check_output(command, text=True)

# Drops pg_dump's headings, psql's commands, and a setting that servers before PostgreSQL 17 lack.
dump = re.sub(r"(?m)^--\n-- .*\n--\n|^(-- Dumped|\\|SET transaction_timeout).*\n", "", dump)
(HERE / "database.sql").write_text(f"-- Written by fill.py. Never edit it.\n{dump.strip()}\n")
(HERE / "log.sql").write_text(install_sql(WATCHES[1])[0] + ";\n")  # the same for every log watch

digests = {
    str(path.relative_to(migrate.FOLDER)): hashlib.sha256(path.read_bytes()).hexdigest()
    for pattern in ("sql/*.sql", "versions/*.py")
    for path in sorted(migrate.FOLDER.glob(pattern))
}
(HERE.parent / "0.2.json").write_text(
    json.dumps({"revision": "0005", "migrations": digests}, indent=2) + "\n"
)
