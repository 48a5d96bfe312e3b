"""The graph matches words and names by the stems and the folding that search has."""

import pytest

from retrieval.graph import KnowledgeGraph
from retrieval.repo import language

FACTS = """
Falcon owns checkout; checkout depends_on payments; storefront depends_on checkout; payments owned_by Otter
Müller manages Ada_Moss; Ada_Moss employed_by Acme; Ben_Rao employed_by Acme; Ben_Ito employed_by Globex
Ольга employed_by Globex; Acme Verträge Leasing; Acme rank 5; Falcon owns Acme
"""


@pytest.fixture
async def graph(make_kb, sql):
    triples = [fact.split() for fact in FACTS.strip().replace("\n", ";").split(";")]
    sql.cursor().executemany("INSERT INTO kb_triple VALUES (%s, %s, %s)", triples)
    return KnowledgeGraph(make_kb(embedding=None))


async def test_a_noun_reads_its_verb_the_right_way_round_and_names_are_folded(graph):
    expected = {
        "Who is the owner of checkout?": ("Falcon",),
        "Who is the owner of payments?": ("Otter",),
        "Who is the owner of Falcon?": (),
        "What are the dependencies of checkout?": ("payments",),
        "What are the dependents of checkout?": ("storefront",),
        "Who is Ada Moss's employer?": ("Acme",),
        "Who are the employees of Acme?": ("Ada_Moss", "Ben_Rao"),
        "Whom does Muller manage?": ("Ada_Moss",),
        "Who employs ОЛЬГА?": ("Globex",),
        "What does Falcon own with rank 5?": ("Acme",),
        "What does Falcon own with rank ≠ 5?": (),
    }
    assert {text: (await graph.ask(text)).values for text in expected} == expected


async def test_a_first_name_counts_while_one_entity_has_it(graph, sql):
    answer = await graph.ask("Who is Ada's manager?")
    assert (answer.values, answer.plan.topic) == (("Müller",), "Ada_Moss")
    assert (await graph.ask("who manages ada")).values == ("Müller",)
    await graph.confirm(answer)
    assert sql.execute("SELECT plan ->> 'topic' FROM kb_plan").fetchall() == [("Ada_Moss",)]
    for text in ("Who employs Ben?", "Who manages Ada Byron?"):
        assert not (await graph.ask(text)).found, text
    sql.execute("INSERT INTO kb_triple VALUES ('Otter', 'trains', 'Ada Byron')")
    assert not (await graph.ask("Who is Ada's manager?", strict=True)).found


async def test_stems_follow_the_language(graph, sql):
    await graph.teach({"text": "Abhängigkeit checkout", "relations": ["depends_on"]})
    assert not (await graph.ask("Abhängigkeiten storefront")).found
    language.choose(sql, "german")
    assert (await graph.ask("Abhängigkeiten storefront", strict=True)).values == ("checkout",)
    assert (await graph.ask("Acme Verträgen")).values == ("Leasing",)
