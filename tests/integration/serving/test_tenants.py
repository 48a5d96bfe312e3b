"""Pinned tokens of `serve`, and a pinned `mcp` process."""

import json
import signal

import pytest
from mcp import Client, StdioServerParameters

from retrieval import PgfreshError
from retrieval.apps.http.access import NO_TOKEN, Access
from retrieval.apps.http.tokens import TokenFile
from tests.integration.conftest import PGFRESH
from tests.integration.serving.service import LAYER, keys, serving
from tests.support.knowledge import add
from tests.support.waiting import wait_until

ACME, GLOBEX, OPERATOR = "a-secret-" * 2, "g-secret-" * 2, "o-secret-" * 2
PINS = {ACME: {"tenant": "acme"}, GLOBEX: {"tenant": "globex"}}


@pytest.fixture
def _documents(sql):
    add(sql, "acme", "Refunds take five days.", tenant="acme")
    add(sql, "globex", "Refunds take ninety days.", tenant="globex")


@pytest.mark.usefixtures("_documents")
def test_a_pinned_token_sees_only_its_documents_until_it_is_revoked(cli, sql, tmp_path):
    file = tmp_path / "tokens.json"
    file.write_text(json.dumps(PINS))
    with serving(cli, "--tokens", file, PGFRESH_TOKEN=OPERATOR) as service:

        def ask(token, path="/search?q=refunds", **body):
            headers = {"Authorization": f"Bearer {token}"}
            return service.http.request("POST" if body else "GET", path, headers=headers, json=body or None)

        for layer in ("database", "cache", "cache"):
            answers = [ask(token) for token in (OPERATOR, ACME, GLOBEX)]
            assert [sorted(keys(each)) for each in answers] == [["acme", "globex"], ["acme"], ["globex"]]
            assert {each.headers[LAYER] for each in answers} == {layer}
        assert keys(ask(ACME, "/search", q="refunds", filters={"tenant": ["acme", "globex"]})) == ["acme"]
        assert ask(ACME, "/document?key=acme").status_code == 200
        for path in ("/documents", "/attributes"):
            for listed in (ask(ACME, path), ask(ACME, path, filters={"tenant": ["acme", "globex"]})):
                assert ("acme" in listed.text, "globex" in listed.text) == (True, False)
        unknown = ask(ACME, "/document?key=unknown")
        for hidden in (ask(ACME, "/document?key=globex"), ask(ACME, "/document", key="globex", filters={})):
            assert (hidden.status_code, hidden.text) == (404, unknown.text)
        assert [ask(token, "/metrics").status_code for token in (OPERATOR, ACME, "other")] == [200, 403, 401]

        file.write_text("{")
        service.process.send_signal(signal.SIGHUP)
        service.logged("is not JSON .* The workers stay")
        assert keys(ask(GLOBEX)) == ["globex"]
        file.write_text(json.dumps({ACME: PINS[ACME]}))
        service.process.send_signal(signal.SIGHUP)
        wait_until(lambda: ask(GLOBEX).status_code == 401, 60)
        assert keys(ask(ACME)) == ["acme"]

        sql.execute("ALTER TABLE kb_entity RENAME TO gone")
        for path, field in (("/document?key=acme", "error"), ("/healthz", "reason")):
            assert "pgfresh migrate" in ask(OPERATOR, path).json()[field]
            assert ask(ACME, path).status_code == 503
            assert "pgfresh migrate" not in ask(ACME, path).text
    assert "secret" not in service.log


def test_revoking_the_last_token_does_not_open_the_server():
    assert Access(None, {}).identify([(b"host", b"localhost")]) is NO_TOKEN


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is not JSON"),
        (f'["{ACME}"]', "one object"),
        (f'{{"acme": "{ACME}"}}', "Token 1 must have at least 16"),
        (f'{{"a tenant-with-a-space": "{ACME}"}}', "no spaces"),
        (f'{{"a-tenant-with-a-long-name": "{ACME}"}}', "Token 1 needs an object"),
        (f'{{"{ACME}": {{}}}}', "Token 1: A pin needs a filter"),
        (f'{{"{ACME}": {{"tenant": null}}}}', "is missing"),
        (f'{{"{ACME}": {{"tenant": "a"}}, "{ACME}": {{"tenant": "b"}}}}', "Entry 2 .* repeats"),
        (f'{{"{OPERATOR}": {{"tenant": "a"}}}}', "is also PGFRESH_TOKEN"),
    ],
)
def test_a_bad_token_file_is_refused_without_showing_a_token(tmp_path, text, message):
    (file := tmp_path / "tokens.json").write_text(text)
    with pytest.raises(PgfreshError, match=message) as raised:
        TokenFile(file, OPERATOR)
    assert "secret" not in str(raised.value).removeprefix(str(file))


@pytest.mark.usefixtures("_documents")
async def test_a_pinned_agent_has_no_graph_and_cannot_widen_its_filter(cli, sql):
    sql.execute("INSERT INTO kb_triple (subject, relation, object) VALUES ('Ada', 'job', 'engineer')")
    arguments = ["mcp", "--filter", "tenant=acme"]
    async with Client(StdioServerParameters(command=PGFRESH, args=arguments, env=cli.env)) as client:
        tools = (await client.list_tools()).tools
        assert "ask_graph" not in [tool.name for tool in tools]
        for tool in ("list_documents", "list_attributes"):
            [listed] = (await client.call_tool(tool, {})).content
            assert ("acme" in listed.text, "globex" in listed.text) == (True, False)
        both = {"filters": {"tenant": ["acme", "globex"]}}
        [found] = (await client.call_tool("lookup_knowledge", {"query": "refunds", **both})).content
        assert "five days" in found.text
        assert "ninety" not in found.text
        assert not (await client.call_tool("read_document", {"source": "acme"})).is_error
        assert (await client.call_tool("read_document", {"source": "globex", **both})).is_error
        assert (await client.call_tool("ask_graph", {"question": "Who is Ada?"})).is_error
    assert "has no value" in cli("mcp", "--filter", "tenant=", status=2).stderr
