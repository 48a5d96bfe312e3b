"""The language-model planner, against a local server."""

import json

import pytest

from retrieval.graph import KnowledgeGraph
from tests.support.openai_server import OpenAIServer, completion, failure

QUESTION = "What is the religion of Ada Moss's spouse?"


def choices(*names):
    return [completion(json.dumps({"choice": name})) for name in names]


def offered(request):
    return request.body["response_format"]["json_schema"]["schema"]["properties"]["choice"]["enum"]


@pytest.fixture
def server():
    with OpenAIServer() as running:
        yield running


@pytest.fixture
async def planned(make_kb, facts, server):
    kb = make_kb(retrieval_language_model="tiny", retrieval_language_model_base_url=server.url)
    return KnowledgeGraph(kb, planner="language_model")


async def test_it_chooses_among_the_relations_that_are_there(planned, server):
    await planned.teach([{"text": "Who is Eli Moss's partner?", "relations": ["spouse"]}])
    server.script += choices("spouse", "religion", "(done)")
    answer = await planned.ask("What does Ada Moss's partner believe in?")
    assert (answer.values, answer.degraded) == (("Quaker",), False)
    first, second, _ = server.requests
    assert "religion" not in offered(first)
    assert set(offered(second)) == {"religion", "spouse", "^spouse", "gender", "children", "(done)", "(none)"}
    [example] = json.loads(first.body["messages"][-1]["content"])["examples"]
    assert example["path"] == ["spouse", "(done)"]
    assert await planned.ask(answer.question) is answer


async def test_it_chooses_topics_and_constraints(planned, server):
    server.script += choices("Ada_Moss", "children", "[gender = female]", "(done)")
    assert (await planned.ask("Which offspring of Ada Moss are female?")).values == ("Fay_Moss",)


async def test_an_invalid_relation_is_refused_and_asked_for_again(planned, server):
    server.script += choices("religion", "spouse", "x'; DELETE FROM kb_triple; --", "religion")
    answer = await planned.ask(QUESTION)
    assert (answer.values, answer.degraded) == (("Quaker",), False)
    assert sum("refused" in step.detail for step in answer.trace) == 2


async def test_none_goes_wider_and_then_means_no_answer(planned, server, sql):
    sql.execute("INSERT INTO kb_triple SELECT 'Kit', 'r' || n, 'x' FROM generate_series(1, 15) n")
    server.script += choices("(none)", "(none)")
    assert not (await planned.ask("How tall is Kit?")).found
    assert [len(offered(request)) for request in server.requests] == [11, 6]


async def test_a_model_that_fails_is_done_without_and_not_cached(planned, server):
    for script in (
        choices("wife", ["spouse"]),
        [completion("Sure!")],
        [completion("[]")] * 2,
        [failure(400)],
    ):
        server.script += script
        answer = await planned.ask(QUESTION)
        assert (answer.values, answer.degraded) == (("Quaker",), True)
        assert not server.script
