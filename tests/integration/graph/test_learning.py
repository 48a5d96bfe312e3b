"""The plan cache: what it takes in, what it makes of it, and what it lets go."""

import pytest

from db_triggers.errors import InputError
from retrieval.graph import KnowledgeGraph

BOSS = {"text": "Who is the boss of Ada Moss?", "relations": ["reports_to"]}
LESSONS = [
    BOSS,
    {
        "text": "What is Ada Moss's employer?",
        "relations": ["works_for"],
        "topic": "ada moss",
        "answers": ["acme"],
    },
    {"text": "Who is on the staff of Globex?", "relations": ["^works_for"]},
    {"text": "What is the home town of Dev Rao?", "relations": "born_in"},
    {"text": "Who is an underling of Cleo Park?", "relations": ["reports_to"], "answers": ["Ben_Okafor"]},
]


def stored(sql):
    return sql.execute("SELECT question, origin, retired FROM kb_plan ORDER BY id").fetchall()


async def test_taught_words_compose_into_paths_that_were_never_taught(graph):
    report = await graph.teach(LESSONS)
    assert (report.added, report.problems) == (5, [])
    expected = {
        "Who is the boss of Ben Okafor?": ("Cleo_Park",),
        "Who is Dev Rao's boss's boss?": ("Cleo_Park",),
        "Whose boss is Ben Okafor?": ("Ada_Moss", "Dev_Rao"),
        "What is the home town of Dev Rao's boss?": ("Lyon",),
        "What is the headquarters of the employer of Dev Rao's boss?": ("Lyon",),
        "Who is on the staff of Acme?": ("Ada_Moss", "Ben_Okafor"),
        "Who are Ben Okafor's underlings?": ("Ada_Moss", "Dev_Rao"),
        "Who is the boss of Cleo Park?": (),
        "What is the employer of Ben Okafor's boss?": (),
    }
    assert {text: (await graph.ask(text)).values for text in expected} == expected
    assert (await graph.teach(LESSONS)).unchanged == 5


async def test_examples_that_the_graph_does_not_bear_out_are_refused(graph, sql):
    bad = {
        "leads nowhere": BOSS | {"relations": ["invented"]},
        "not 'Eli_Moss'": BOSS | {"answers": ["Eli_Moss"]},
        "does not name the entity": BOSS | {"topic": "Dev_Rao"},
        "does not name an entity": BOSS | {"text": "Who is the boss?"},
        "list 1 to 3": BOSS | {"relations": ["spouse"] * 4},
        "other than names": BOSS | {"relations": [{"a": 1}]},
        'no "text"': {"relations": ["spouse"]},
        "not an example": "boss",
    }
    report = await graph.teach([*bad.values(), BOSS])
    assert (report.added, report.failed, len(stored(sql))) == (1, len(bad), 1)
    for (cause, _), problem in zip(bad.items(), report.problems, strict=True):
        assert cause in str(problem)


async def test_it_learns_from_confirmed_answers_and_never_from_its_own(graph, sql):
    answer = await graph.ask("Which children of Ada Moss are female?")
    assert stored(sql) == []
    await graph.confirm(answer)
    assert stored(sql) == [(answer.question, "confirmed", False)]
    again = await graph.ask("Which children of Eli Moss are male?")
    assert again.values == ("Gus_Moss",)
    assert any(step.stage == "examples" and "children" in step.detail for step in again.trace)
    assert not (await graph.ask("Which children of Eli Moss are female?")).found

    sql.execute("DELETE FROM kb_triple WHERE subject = 'Gus_Moss'")
    for unfit in (again, await graph.ask("What?")):
        with pytest.raises(InputError):
            await graph.confirm(unfit)


async def test_a_plan_is_retired_while_it_does_not_run(graph, sql):
    question = "Who is the boss of Dev Rao?"
    await graph.teach([BOSS])
    sql.execute(
        "UPDATE kb_triple SET object = 'Hal_Ito' WHERE (subject, relation) = ('Ada_Moss', 'reports_to')"
    )
    assert (await graph.ask(question, strict=True)).found
    sql.execute("DELETE FROM kb_triple WHERE (subject, relation) = ('Ada_Moss', 'reports_to')")
    assert not (await graph.ask(question, strict=True)).found
    assert stored(sql) == [(BOSS["text"], "taught", True)]
    sql.execute("INSERT INTO kb_triple VALUES ('Ada_Moss', 'reports_to', 'Ivy_Ng')")
    assert (await graph.ask(question, strict=True)).found
    assert stored(sql) == [(BOSS["text"], "taught", False)]


async def test_a_role_that_cannot_write_still_gets_answers(graph, sql):
    await graph.teach([BOSS])
    sql.execute("REVOKE UPDATE ON kb_plan FROM CURRENT_USER")
    assert (await graph.ask("Who is the boss of Dev Rao?")).found


async def test_the_cache_is_bounded_and_keeps_what_people_taught(kb, facts, sql):
    graph = KnowledgeGraph(kb, max_plans=6)
    await graph.teach(LESSONS)
    assert (await graph.warm()).removed == 5
    assert sorted(origin for _, origin, _ in stored(sql)) == ["generated"] + ["taught"] * 5
