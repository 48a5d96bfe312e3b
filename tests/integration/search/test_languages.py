"""Which words find a passage, and how the index follows a change of language or server."""

import pytest

from retrieval import KnowledgeBase, PgfreshError, Settings, migrate
from retrieval.repo import language
from tests.support.knowledge import add, keys
from tests.support.shop import connect, value
from tests.support.urls import with_parts

FOUND = {
    "See floorplan.png.": ["floorplan", "floorplan.png", "PNG"],
    "Call logging.getLogger(name)": ["getLogger", "getlogger", "logger", "get_logger"],
    "parseXMLDocument(base64Encode(getURL()))": ["xml", "document", "base64", "url", "parsexmldocument"],
    "Raise work_mem in /etc/tuning/server.conf": ["work_mem", "mem", "tuning", "server.conf"],
    "Write to ann.lee@acme.example or https://wiki.intra.example/onboarding?x=1": [
        "lee",
        "acme",
        "onboarding",
    ],
    "Needs python3.11 or 2.5.1": ["python3", "python3.11", "2.5.1"],
    "L’hôtel de Łódź, a résumé": ["hotel", "HÔTEL", "lodz", "resume", "resumes"],
    "The cafe on the Hauptstrasse": ["café", "Hauptstraße", "cafe\u0301"],
    "Отпуск и Ёлка": ["отпуск", "ОТПУСК", "елка"],
    "ΟΔΗΓΟΣ İstanbul": ["οδηγός", "istanbul"],
    "พนักงานมีสิทธิลาพักร้อนและเบิกค่ายาได้": ["พักร้อน", "ยา"],
    "ខ្ញុំស្រលាញ់ប្រទេសកម្ពុជា": ["កម្ពុជា"],
    "الإِجَازَة، كتاب": ["الاجازة"],
    "accom\u00admodation": ["accommodation"],
}


async def test_words_are_found_however_they_are_written_even_under_the_c_locale(admin_url, databases):
    name = f"{databases.role}_c"
    with connect(admin_url) as admin:
        admin.execute(f"CREATE DATABASE {name} TEMPLATE template0 ENCODING UTF8 LOCALE 'C'")
        try:
            url = with_parts(admin_url, dbname=name)
            migrate.upgrade(url, advise=pytest.fail)
            with connect(url) as sql:
                for text in FOUND:
                    add(sql, text, text)
            async with KnowledgeBase(Settings(database_url=url, retrieval_embedding_model="none")) as kb:
                for text, queries in FOUND.items():
                    for query in queries:
                        assert keys(await kb.search(query))[:1] == [text], query
                assert not (await kb.search("5.1")).found
        finally:
            admin.execute(f"DROP DATABASE {name} WITH (FORCE)")


def test_every_language_of_the_server_can_index_any_text(sql):
    text = " ".join(FOUND)
    for name in language.available(sql):
        assert value(sql, "SELECT count(*) FROM kb_analyze(%s, %s, true)", text, name) > 50, name


@pytest.mark.parametrize(
    ("name", "text", "queries"),
    [
        ("German", "Die Verträge für Häuser", ["Vertrag", "haus"]),
        ("spanish", "La información", ["informacion", "informaciones"]),
        ("russian", "Новые отпуска, running", ["новый", "отпуск", "runs"]),
    ],
)
async def test_a_language_has_its_own_stems(make_kb, sql, name, text, queries):
    kb = make_kb(embedding=None)
    add(sql, "before", text)
    language.choose(sql, name)
    add(sql, "after", text)
    assert language.index_again(sql) == 1
    for query in queries:
        assert keys(await kb.search(query, strict=True)) == ["before", "after"], query


def test_an_unknown_language_is_refused_with_the_choices(sql):
    with pytest.raises(PgfreshError, match=r"no stemmer for 'de'.*german"):
        language.choose(sql, "de")


def test_a_locked_chunk_holds_up_no_other_and_is_reported(sql, kb_dsn, monkeypatch):
    monkeypatch.setattr(language, "PATIENCE", 0)
    add(sql, "locked", "Verträge")
    add(sql, "free", "Häuser")
    language.choose(sql, "german")
    with connect(kb_dsn, autocommit=False) as writer:
        writer.execute("UPDATE kb_entity SET source = 'x' WHERE key = 'locked'")
        with pytest.raises(PgfreshError, match="1 chunks are locked"):
            language.index_again(sql)
        writer.rollback()
    assert language.index_again(sql) == 1


def test_doctor_tells_of_an_index_from_another_server_and_migrate_builds_it_again(cli, sql):
    add(sql, "payroll", "We added a payroll export")
    # As a restored dump would have it, from a server whose stemmer differs.
    sql.execute("""
        UPDATE kb_passage SET server_version = 13, terms = '{"former": 1, "payrol": 1, "export": 1}';
        UPDATE kb_recent_posting SET term = 'former' WHERE term NOT IN ('payrol', 'export')
    """)
    assert "another language or version of PostgreSQL" in cli("doctor", status=1).stdout
    assert "Indexed 1 chunk again" in cli("migrate").stdout
    assert value(sql, "SELECT count(*) FROM kb_posting JOIN kb_terms('added', false) USING (term)") == 1
    assert value(sql, "SELECT count(*) FROM kb_posting") == 3
    assert cli.json("language", "german").items() >= {"language": "german", "indexed": 1}.items()
