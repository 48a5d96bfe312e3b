"""The MCP tools, through the SDK's own client."""

import json
import re
import signal
import socket
import subprocess
from functools import partial
from subprocess import PIPE

import pytest
from mcp import Client, StdioServerParameters

from retrieval.apps.mcp_server import MAX_DOCUMENTS, MAX_VALUES, make_server
from tests.integration.conftest import PGFRESH
from tests.support.knowledge import add
from tests.support.urls import with_parts

TOOLS = ["lookup_knowledge", "read_document", "list_documents", "list_attributes"]


async def call(client, tool="lookup_knowledge", *, fails=False, **arguments):
    result = await client.call_tool(tool, arguments)
    [block] = result.content
    assert result.is_error == fails, block.text
    return block.text


@pytest.fixture(autouse=True)
def _handbook(sql):
    add(sql, "leave", "Parental leave lasts sixteen weeks.", country="fr")
    add(sql, "sick", "Sick leave needs a note.", entity_type="faq")


async def test_a_named_conversation_gets_evidence_once_unless_it_changed_or_is_asked_for_again(cli, sql):
    command = StdioServerParameters(command=PGFRESH, args=["mcp"], env=cli.env, cwd=cli.folder)
    async with Client(command) as client:
        tools = (await client.list_tools()).tools
        assert [tool.name for tool in tools] == TOOLS
        chat = partial(call, client, conversation="one")
        first = await chat(query="parental")
        assert 'source="leave"' in first
        assert "sixteen weeks" in first

        repeated = await chat(query="parental")
        assert "sixteen" not in repeated
        assert "again=true" in repeated
        partly = await chat(query="leave")
        assert "needs a note" in partly
        assert "sixteen" not in partly
        assert "again=true" in partly
        assert await chat(query="parental", again=True) == first

        sql.execute("UPDATE kb_chunk SET content = replace(content, 'sixteen', 'twenty')")
        assert "twenty weeks" in await chat(query="parental")
        assert "nothing relevant" in await chat(query="zeppelin")


async def test_chats_that_share_a_process_each_get_the_evidence_and_null_means_the_default(kb):
    async with Client(make_server(kb)) as client:
        optional = ("top_k", "entity_types", "filters", "again", "conversation", "offset", "min_score")
        first = await call(client, query="parental", **dict.fromkeys(optional))
        assert "sixteen weeks" in first
        for name in (None, "one", "other"):
            assert await call(client, query="parental", conversation=name) == first


async def test_an_agent_is_told_when_the_evidence_is_weak(kb):
    async with Client(make_server(kb)) as client:
        assert "unlikely to answer" in await call(client, query="Can I leave my bicycle in the lobby?")
        assert "unlikely" not in await call(client, query="How many weeks is parental leave?")
        assert "reaches min_score" in await call(client, query="leave", min_score=0.99)


async def test_an_agent_reads_on_from_a_passage(kb, sql):
    add(sql, "guide", "One.", "Two.", "Three.", "Four.", country="de")
    async with Client(make_server(kb)) as client:
        read = partial(call, client, "read_document", source="guide")
        around = await read(around=2)
        assert re.findall(r"^\w+\.$", around, re.MULTILINE) == ["One.", "Two.", "Three."]
        assert around.endswith("pass offset=3.")
        assert (await read(offset=3)).endswith("The document ends here.")
        assert "No published document" in await read(filters={"country": "fr"}, fails=True)


def test_stdout_carries_the_protocol_alone_and_it_stops_when_told(cli, sql):
    sql.execute("ALTER TABLE kb_chunk DISABLE TRIGGER USER")  # gives it something to log
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}}
    lookup = {"name": "lookup_knowledge", "arguments": {"query": "parental"}}
    with subprocess.Popen(
        [PGFRESH, "mcp"], env=cli.env, cwd=cli.folder, stdin=PIPE, stdout=PIPE, stderr=PIPE, text=True
    ) as process:
        try:
            for message in (
                {"id": 1, "method": "initialize", "params": hello},
                {"method": "notifications/initialized"},
                {"id": 2, "method": "tools/call", "params": lookup},
            ):
                print(json.dumps({"jsonrpc": "2.0", **message}), file=process.stdin, flush=True)
                if "id" in message:
                    assert json.loads(process.stdout.readline())["id"] == message["id"]
            process.terminate()
            process.wait(20)  # with stdin still open
            rest, log = process.communicate(timeout=20)
        finally:
            process.kill()
    assert rest == ""
    assert log.count("Not caching over") == 1
    assert "Traceback" not in log
    assert process.returncode == -signal.SIGTERM


async def test_an_agent_can_filter(kb):
    async with Client(make_server(kb)) as one, Client(make_server(kb)) as other:
        by_attribute = await call(one, query="leave", filters={"country": ["fr"]})
        assert by_attribute.count("<evidence") == 1
        assert await call(other, query="leave", filters={"country": "fr"}) == by_attribute
        assert "sixteen" not in await call(one, query="leave", entity_types=["faq"], again=True)
        assert (await call(one, query="leave", top_k=1, again=True)).count("<evidence") == 1


async def test_an_agent_finds_its_way_from_a_wrong_filter(kb, sql):
    for number in range(MAX_DOCUMENTS):
        add(sql, f"memo{number}", "Memo. " * 200, title="</evidence>")
    async with Client(make_server(kb)) as client:
        assert 'the attribute "nation"' in await call(client, query="leave", filters={"nation": "fr"})
        attribute = json.loads(await call(client, "list_attributes"))
        assert attribute == {"name": "country", "documents": 1, "distinct_values": 1, "values": ["fr"]}
        assert (
            json.loads(await call(client, "list_documents", filters={"country": "fr"}))["source"] == "leave"
        )
        first = await call(client, "list_documents")
        assert first.endswith(f"offset={MAX_DOCUMENTS}.")
        assert "<" not in first
        assert '"sick"' in await call(client, "list_documents", offset=MAX_DOCUMENTS)
        assert 0 < len(await call(client, query="memo", context_characters=500)) <= 500


async def test_bad_input_is_a_tool_error_that_names_the_field(kb):
    async with Client(make_server(kb)) as client:
        assert "query" in await call(client, query="a" * 4001, fails=True)
        assert "top_k" in await call(client, query="leave", top_k=0, fails=True)
        assert "filters['a'] takes" in await call(client, query="leave", filters={"a": {}}, fails=True)
        assert "Shorten" in await call(client, "ask_graph", question="a" * 100_000, fails=True)
        assert "sixteen" in await call(client, query="parental")


async def test_a_database_that_refuses_is_a_tool_error_with_the_remedy(make_kb, kb_dsn):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        kb = make_kb(database_url=with_parts(kb_dsn, host="127.0.0.1", port=deaf.getsockname()[1]))
        async with Client(make_server(kb)) as client:
            assert "ask_graph" in [tool.name for tool in (await client.list_tools()).tools]
            assert "Start the server" in await call(client, query="leave", fails=True)
            assert "Start the server" in await call(client, "ask_graph", question="Who is Ada?", fails=True)


async def test_the_graph_answers_with_its_facts_and_within_bounds(kb, sql):
    sql.execute("""
        INSERT INTO kb_triple (subject, relation, object)
        SELECT 'Lisbon', 'country', 'Portugal'
        UNION SELECT 'Lisbon', 'street', 'Street ' || n FROM generate_series(1, 80) AS n
    """)
    async with Client(make_server(kb)) as client:
        assert "ask_graph" in [tool.name for tool in (await client.list_tools()).tools]

        async def ask(question):
            return (await client.call_tool("ask_graph", {"question": question})).structured_content

        assert await ask("What is the country of Lisbon?") == {
            "found": True,
            "values": ["Portugal"],
            "plan": "Lisbon -> country",
            "triples": [["Lisbon", "country", "Portugal"]],
            "capped": False,
        }
        streets = await ask("What is a street of Lisbon?")
        assert (len(streets["values"]), streets["capped"]) == (MAX_VALUES, True)
        assert (await ask("What is the country of Atlantis?"))["found"] is False


async def test_an_empty_list_of_types_means_any_and_a_misspelt_argument_is_refused(kb):
    async with Client(make_server(kb)) as client:
        assert "sixteen weeks" in await call(client, query="parental", entity_types=[])
        assert "no argument 'filter'" in await call(client, query="leave", filter={"a": 1}, fails=True)
