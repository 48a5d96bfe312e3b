"""Made database.sql, and shows what it holds. It runs under release 0.1 (commit 39b42dd):

PYTHONPATH=CHECKOUT_OF_THE_RELEASE python tests/releases/0.1/fill.py
"""

import asyncio
import pickle
import re
import subprocess
import tempfile
from pathlib import Path

import psycopg

from pgfresh import Listener, Watch, cached, install_sql
from retrieval import CacheKey, Document, KnowledgeBase, PgfreshError, Settings, Weights, migrate
from retrieval.apps.local_postgres import throwaway_server
from retrieval.graph import KnowledgeGraph

PRODUCTS = Watch("products", columns=["price"], scope="id")
HATS = Document("hats.md", "Hats", "A felt hat must dry slowly.")
COATS = Document("coats.md", "Coats", "Brush a wool coat. [More](hats.md)", attributes={"season": "winter"})
BOOTS = Document("boots.md", "Boots", "Wax boots in autumn.")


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
    """Returns the objects to pickle."""
    records = []
    async with KnowledgeBase(
        Settings(database_url=url), embedding=Topics(), language_model=Brief(), recorder=records.append
    ) as kb:
        ingested = await kb.ingest(COATS, HATS, BOOTS, summarize=True)
        await kb.publish("coats.md", "hats.md")
        await kb.search("wool coat")
        await kb.derived("keywords", version=1).get_or_compute("Brush wool.", keywords)
        graph = KnowledgeGraph(kb)
        with tempfile.NamedTemporaryFile("w", suffix=".csv") as triples:
            print("coat,material,wool\nhat,material,felt", file=triples, flush=True)
            loaded = await graph.load(triples.name)
        await graph.teach([{"text": "which fabric is a coat?", "relations": ["material"]}])
        answer = await graph.ask("what is the material of the hat?")
    with Listener(url) as listener:
        cached(listener, "products")(lambda: None)()
        status = listener.status().tables["products"]
    try:
        Weights(0, 0)
    except PgfreshError as raised:
        error = raised
    return {
        "watch": PRODUCTS,
        "status": status,
        "error": error,
        "key": CacheKey(1, "wool", None, None, None, None, 5),
        "weights": Weights(0.5, 0.5),
        "document": HATS,
        "ingest report": ingested,
        "graph report": loaded,
        "record": records[0],
        "answer": answer,
    }


with throwaway_server() as server, psycopg.connect(server.url, autocommit=True) as db:
    assert migrate.upgrade(server.url, advise=print) == (None, "0002"), "Run this under release 0.1."
    db.execute("CREATE TABLE products (id int PRIMARY KEY, price int)")
    db.execute("INSERT INTO products VALUES (1, 10), (2, 20)")
    db.execute(";".join(install_sql(PRODUCTS)))
    db.execute("CREATE TABLE pickles (name text, value bytea)")
    for name, value in asyncio.run(fill(server.url)).items():
        db.execute("INSERT INTO pickles VALUES (%s, %s)", [name, pickle.dumps(value)])
    command = [server.bin / "pg_dump", "--inserts", "--no-owner", "--no-comments", server.url]
    dump = subprocess.check_output(command, text=True)

# Drops pg_dump's headings, psql's commands, and a setting that servers before PostgreSQL 17 lack.
dump = re.sub(r"(?m)^--\n-- .*\n--\n|^(-- Dumped|\\|SET transaction_timeout).*\n", "", dump)
dump = re.sub(r";\n{3,}", ";\n", dump).strip()
Path(__file__).with_name("database.sql").write_text(f"-- Written by fill.py. Never edit it.\n{dump}\n")
