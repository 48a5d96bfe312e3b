"""The routes of one server, which all these tests share."""

import json
import socket
import subprocess
import sys
from contextlib import closing, suppress

import psycopg
import pytest

from tests.integration.conftest import Cli
from tests.integration.serving.service import LAYER, keys, serving
from tests.support.knowledge import add


@pytest.fixture(scope="module")
def kb_dsn(databases, kb_template):
    url = databases.create(template=kb_template)
    yield url
    databases.drop(url)


@pytest.fixture(scope="module")
def service(kb_dsn, tmp_path_factory):
    with closing(psycopg.connect(kb_dsn, autocommit=True)) as sql:
        add(sql, "leave", "Parental leave lasts sixteen weeks. 育儿假", title="Leave", country="fr")
        add(sql, "sick", "Sick leave needs a note.", entity_type="faq", country="de")
        add(sql, "draft", "Parental leave may change.", status="draft")
    with serving(Cli(tmp_path_factory.mktemp("serve"), kb_dsn)) as running:
        yield running
    assert running.process.returncode == 0


def test_every_way_to_ask_gives_the_document_that_the_command_prints(service, cli):
    printed = cli.json("search", "parental leave")
    responses = [
        service.search("parental leave"),
        service.search("parental leave"),
        service.search("parental leave", strict="true"),
        service.http.post("/search", json={"q": "parental leave"}),
        service.http.post("/search", json={"query_text": "parental leave"}),
    ]
    assert keys(responses[0])[0] == "leave"
    assert [response.json() for response in responses] == [printed] * 5
    assert [response.headers[LAYER] for response in responses] == ["database"] + ["cache"] * 4
    assert responses[1].headers["Cache-Control"] == "no-store"


def test_the_arguments_reach_the_search(service, sql):
    def post(**arguments):
        return keys(service.http.post("/search", json={"q": "leave", **arguments}))

    assert len(keys(service.search("leave", top_k=1))) == 1
    assert keys(service.search("育儿假")) == ["leave"]
    assert post(filters={"country": ["de", "it"]}) == post(entity_types=["faq"]) == ["sick"]
    assert post(occasion="wedding") == post(body_shape="pear") == []
    last = post()[-1]
    [entity] = sql.execute("SELECT id FROM kb_entity WHERE key = %s", [last]).fetchone()
    assert post(rule_boost={entity: 5}, top_k=1.0) == [last]


def test_pages_and_min_score_reach_the_search(service):
    assert keys(service.search("leave", offset=1)) == keys(service.search("leave"))[1:]
    outcome = service.search("leave", min_score=0.99).json()
    assert (outcome["found"], outcome["weak"], outcome["evidence"]) == (True, True, [])


def test_a_document_is_read_only_if_search_could_show_it(service, cli):
    document = service.http.get("/document", params={"key": "leave", "around": 1}).json()
    assert document == cli.json("read", "leave")
    assert (document["attributes"], document["passages"][0]["position"]) == ({"country": "fr"}, 1)
    hidden = [
        service.http.get("/document?key=absent"),
        service.http.get("/document?key=draft"),
        service.http.post("/document", json={"key": "leave", "filters": {"country": "de"}}),
    ]
    assert {(response.status_code, response.text) for response in hidden} == {(404, hidden[0].text)}


def test_documents_and_attributes_are_listed_as_the_commands_list_them(service, cli):
    faq = service.http.post("/documents", json={"entity_types": ["faq"]}).json()
    assert [document["key"] for document in faq["documents"]] == ["sick"]
    assert faq == cli.json("documents", "--type", "faq")
    assert service.http.get("/documents", params={"limit": 1}).json()["next_offset"] == 1
    assert service.http.get("/attributes").json() == cli.json("attributes")
    assert "POST takes filters" in service.http.get("/attributes", params={"country": "fr"}).json()["error"]
    assert "such as {}" in service.http.post("/documents", content="[").json()["error"]
    assert len(service.search("leave", context_characters=120).json()["context"]) <= 120


def test_a_write_shows_in_the_next_strict_search(service, sql):
    add(sql, "laptop", "A laptop lasts 0 years.")
    for years in range(1, 6):
        service.warm("laptop")
        service.search("laptop")
        sql.execute(
            "UPDATE kb_chunk SET content = %s WHERE content ~ 'laptop'", [f"A laptop lasts {years} years."]
        )
        assert f"{years} years" in service.search("laptop", strict=1).json()["context"]


def test_finding_nothing_is_an_answer_and_a_gap(service, sql):
    assert service.search("zeppelin").json()["found"] is False
    assert sql.execute("SELECT count FROM kb_gap WHERE query_text = 'zeppelin'").fetchone() == (1,)


@pytest.mark.parametrize(
    ("query", "named"),
    [
        ("", "q is"),
        ("q=" + "a" * 4001, "q is"),
        ("q=a&top_k=0", "top_k"),
        ("q=a&top_k=201", "top_k"),
        ("q=a&top_k=many", "top_k"),
        ("q=a&strict=perhaps", "strict"),
        ("q=a&filters=x", "'filters'"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_url_names_its_field(service, query, named):
    response = service.http.get(f"/search?{query}")
    assert response.status_code == 422
    assert response.json()["error"].startswith(named)


@pytest.mark.parametrize(
    ("body", "named"),
    [
        (b"", "The body"),
        (b"[]", "The body"),
        (b'{"q": "\xff"}', "The body"),
        (b'{"q": ' + b"[" * 5000, "The body"),
        ({}, "q is"),
        ({"q": 1}, "q is"),
        ({"query_text": "a" * 4001}, "query_text"),
        ({"q": "a", "query_text": "b"}, "'query_text'"),
        ({"q": "a", "top_k": True}, "top_k"),
        ({"q": "a", "filter": {}}, "'filter'"),
        ({"q": "a", "filters": {"country": {"in": []}}}, "filters['country']"),
        ({"q": "a", "filters": {"size": float("nan")}}, "filters['size']"),
        ({"q": "a", "entity_types": [1]}, "entity_types"),
        ({"q": "a", "occasion": "\0"}, "occasion"),
        ({"q": "a", "rule_boost": {"one": 1}}, "rule_boost"),
        ({"q": "a", "rule_boost": False}, "rule_boost"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_body_names_its_field(service, body, named):
    response = service.http.post("/search", content=body if isinstance(body, bytes) else json.dumps(body))
    assert response.status_code == 422
    assert response.json()["error"].startswith(named)


@pytest.mark.parametrize("chunked", [False, True])
def test_an_oversized_body_is_refused(service, chunked):
    body = b'{"q": "leave"}'.ljust(1024 * 1024)
    assert service.http.post("/search", content=body).status_code == 200
    response = service.http.post("/search", content=iter([body, b" "]) if chunked else body + b" ")
    assert response.status_code == 413
    assert "body" in response.json()["error"]


def raw_reply(service, request):
    with socket.create_connection(("127.0.0.1", service.http.base_url.port), timeout=30) as connection:
        with suppress(ConnectionError):  # it may hang up before all is sent
            connection.sendall(request)
        return connection.recv(4096).decode()


@pytest.mark.parametrize(
    ("q", "padding"), [("a" * 70_000, 1), ("育儿假", 1), ("a", 2_000_000)], ids=["url", "raw", "header"]
)
def test_what_cannot_be_parsed_is_refused_with_a_remedy(service, q, padding):
    request = f"GET /search?q={q} HTTP/1.1\r\nHost: localhost\r\nX-Padding: {'a' * padding}\r\n\r\n"
    reply = raw_reply(service, request.encode())
    assert reply.startswith("HTTP/1.1 400")
    assert "Percent-encode q" in reply


def test_an_offer_to_upgrade_is_declined_and_the_request_answered(service):
    headers = {"Connection": "Upgrade", "Upgrade": "h2c"}
    assert service.http.get("/healthz", headers=headers).status_code == 200


@pytest.mark.parametrize(
    ("host", "status"),
    [
        ("localhost:8000", 200),
        ("[::1]:8000", 200),
        ("127.0.0.1", 200),
        ("site.example", 403),
        ("localhost.site.example:8000", 403),
        ("127.0.0.1.site.example", 403),
    ],
)
def test_without_a_token_the_host_must_be_loopback(service, host, status):
    for path in ("/search?q=leave", "/metrics", "/healthz"):
        assert service.http.get(path, headers={"Host": host}).status_code == status


def test_the_routes_are_these(service):
    paths = service.http.get("/openapi.json").json()["paths"]
    assert {path: set(methods) for path, methods in paths.items()} == {
        "/search": {"get", "post"},
        "/document": {"get", "post"},
        "/documents": {"get", "post"},
        "/attributes": {"get", "post"},
        "/healthz": {"get"},
        "/metrics": {"get"},
    }
    assert "openapi.json" in service.http.get("/docs").text
    assert service.http.put("/search").headers["Allow"] == "GET, POST"
    assert service.http.put("/healthz").headers["Allow"] == "GET, HEAD"
    assert service.http.head("/healthz").status_code == 200
    missing = service.http.get("/")
    assert missing.status_code == 404
    assert "/docs" in missing.json()["error"]


def test_generated_requests_get_the_responses_that_the_spec_declares(service, tmp_path):
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{service.url}/openapi.json"]
    options = ["--checks", f"{checks},response_headers_conformance", "--seed", "1", "--max-examples", "15"]
    done = subprocess.run([*command, *options], cwd=tmp_path, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "Tested: 10" in done.stdout
