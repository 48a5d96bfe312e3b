"""What the default planner answers, and what it refuses to, with nothing taught."""

import pytest

from db_triggers.errors import InputError
from retrieval.graph import KnowledgeGraph
from tests.support.models import HashingEmbedder

ANSWERED = {
    "Who is Ada Moss's spouse?": ["Eli_Moss"],
    "who is the SPOUSE of ada_moss": ["Eli_Moss"],
    "Who is the spouse of Ada Moss’s spouse?": ["Ada_Moss"],
    "What is the religion of Ada Moss's spouse?": ["Quaker"],
    "What is the country of the headquarters of the company that Ada Moss works for?": ["France"],
    "Who directed Night Train?": ["Cleo_Park"],
    "who directed night train ii": ["Dev_Rao"],
    "Which films did Cleo Park direct?": ["Low_Tide", "Night_Train"],
    "Who reports to Ben Okafor?": ["Ada_Moss", "Dev_Rao"],
    "Who does Ben Okafor report to?": ["Cleo_Park"],
    "Who manages Hal Ito?": ["Cleo_Park"],
    "Whom does Hal Ito manage?": ["Ivy_Ng"],
    "What is the capital of France?": ["Paris"],
    "Whose child is Fay Moss?": ["Ada_Moss"],
    "Which city was Dev Rao born in?": ["Paris"],
    "Which country was Ada Moss born in?": ["Norway"],
    "Which children of Ada Moss are female?": ["Fay_Moss"],
    "What is the profession of Ada Moss's male children?": ["baker"],
    "Which films directed by Cleo Park have the genre thriller?": ["Night_Train"],
}
UNANSWERED = [
    "",
    "Ada Moss",
    "Who is the spouse of Nobody Known?",
    "What is the religion of Ada Moss's children?",
    "What is the shoe size of Ada Moss's spouse?",
    "What colour is Ada Moss's spouse?",
    "Who is not the spouse of Ada Moss?",
    "Who are Gus Moss's children?",
    "Who manages Cleo Park?",
    "Who is the spouse of Ada Moss's children?",
    "When was Ada Moss born?",
    "Who directed Night Train I?",
    "who is ada moss i's spouse",
    "Which country was Dev Rao born in?",
    "Which comedy did Dev Rao direct?",
    "What is the profession of the female child of Eli Moss?",
    "Who is Ada Moss's spouse'); DROP TABLE kb_triple; -- \0 \ud800 %s :name",
]


async def test_answers_from_relation_names_alone(graph):
    assert {text: list((await graph.ask(text)).values) for text in ANSWERED} == ANSWERED


async def test_gives_no_answer_without_support(graph):
    answers = [await graph.ask(text) for text in UNANSWERED]
    assert [answer for answer in answers if answer.found or answer.values or answer.plan] == []


@pytest.mark.parametrize("taught", [False, True])
async def test_a_preposition_chooses_between_relations(kb, sql, taught):
    sql.execute("""
        INSERT INTO kb_triple VALUES ('Vega', 'sails_from', 'Bonn'), ('Vega', 'sails_to', 'Oslo'),
            ('Lyra', 'sails_from', 'Nice'), ('Lyra', 'sails_to', 'Rome'),
            ('Kit', 'works_for', 'Acme'), ('Kit', 'works_with', 'Lou')
    """)
    graph = KnowledgeGraph(kb)
    if taught:
        await graph.teach(
            {"text": f"Where does Lyra sail {p}?", "relations": [f"sails_{p}"]} for p in ("to", "from")
        )
    expected = {
        "Where does Vega sail to?": ("Oslo",),
        "Where does Vega sail from?": ("Bonn",),
        "To where does Vega sail?": ("Oslo",),
        "What sails from Bonn?": ("Vega",),
        "What sails to Bonn?": (),
        "Who does Kit work with?": ("Lou",),
        "Who does Kit work for?": ("Acme",),
    }
    assert {text: (await graph.ask(text)).values for text in expected} == expected


async def test_a_yes_or_no_question_gets_no_other_answer(kb, sql):
    sql.execute("""
        INSERT INTO kb_triple VALUES ('checkout', 'owned_by', 'Falcon'), ('payments', 'owned_by', 'Otter'),
            ('checkout', 'calls', 'payments')
    """)
    answer = await KnowledgeGraph(kb).ask("Is payments owned by Falcon?")
    assert not answer.found
    assert any("a yes or a no" in step.detail for step in answer.trace)


async def test_warming_changes_neither(graph):
    assert (await graph.warm()).added > 10
    assert {text: list((await graph.ask(text)).values) for text in ANSWERED} == ANSWERED
    assert [text for text in UNANSWERED if (await graph.ask(text)).found] == []
    assert (await graph.warm()).added == 0


async def test_an_answer_carries_its_facts_without_dead_ends(graph):
    answer = await graph.ask("What is the profession of Ada Moss's male children?")
    assert str(answer.plan) == "Ada_Moss -> children [gender = male] -> profession"
    assert answer.triples == (
        ("Ada_Moss", "children", "Gus_Moss"),
        ("Gus_Moss", "gender", "male"),
        ("Gus_Moss", "profession", "baker"),
    )
    assert [step.detail.split()[-1] for step in answer.trace if step.stage == "expansion"] == [
        "deeper",
        "stop",
    ]
    assert hash(answer) == hash(await graph.ask(answer.question))


async def test_plain_inserts_of_any_length_and_script(graph, sql):
    essay = sql.execute("SELECT string_agg(md5(n::text), ' ') FROM generate_series(1, 3000) n").fetchone()[0]
    rows = [
        ("张伟", "父亲", "张强"),
        ("张强", "出生地", "北京"),
        ("C++", "summary", essay),
        (essay, essay, "C"),
    ]
    sql.cursor().executemany("INSERT INTO kb_triple VALUES (%s, %s, %s)", rows * 2)
    assert (await graph.ask("张伟的父亲的出生地是哪里？", strict=True)).values == ("北京",)
    assert (await graph.ask("What is the summary of C++?")).values == (essay,)
    assert not (await graph.ask("张伟的母亲是谁？")).found


async def test_the_embedder_supplies_synonyms_and_its_failure_is_not_cached(make_kb, facts):
    embedder = HashingEmbedder(synonyms={"husband": "spouse"})
    graph = KnowledgeGraph(make_kb(embedding=embedder))
    embedder.error = RuntimeError("out of memory")
    assert (await graph.ask("Who is Ada Moss's spouse?")).found
    failed = await graph.ask("Which city was Dev Rao born in?")
    assert (failed.values, failed.degraded) == (("Paris",), True)
    assert not (await graph.ask("Who is Ada Moss's husband?")).found
    embedder.error = None
    answer = await graph.ask("Who is Ada Moss's husband?")
    assert (answer.values, answer.degraded) == (("Eli_Moss",), False)


async def test_without_expansion_it_stays_at_its_first_depth(kb, facts):
    graph = KnowledgeGraph(kb, expand=False)
    assert (await graph.ask("Who is Ada Moss's spouse?")).found
    assert not (await graph.ask("What is the religion of Ada Moss's spouse?")).found


async def test_goes_wider_when_the_likeliest_relations_lead_nowhere(kb, sql):
    sql.execute(
        "INSERT INTO kb_triple SELECT 'Kit', 'v' || n || '/owner', 'p' || n FROM generate_series(1, 6) n"
    )
    for n in (1, 6):
        sql.execute("INSERT INTO kb_triple VALUES (%s, %s, 'yes')", [f"p{n}", f"badge{n}"])
    answers = [await KnowledgeGraph(kb).ask(f"What is the badge{n} of Kit's owner?") for n in (1, 6)]
    assert [answer.values for answer in answers] == [("yes",), ("yes",)]
    assert any(step.detail.endswith("wider") for step in answers[1].trace)


async def test_a_hub_is_capped_and_says_so(kb, sql):
    sql.execute("INSERT INTO kb_triple SELECT 'p' || n, 'team', 'Reds' FROM generate_series(1, 50) n")
    sql.execute("INSERT INTO kb_triple SELECT 'Kit', 'friend', 'p' || n FROM generate_series(48, 52) n")
    graph = KnowledgeGraph(kb, max_rows=10)
    answer = await graph.ask("Whose team is Reds?")
    assert (len(answer.values), answer.capped) == (10, True)
    whole = await KnowledgeGraph(kb, max_rows=50).ask("Whose team is Reds?")
    assert (len(whole.values), whole.capped) == (50, False)
    narrowed = await graph.ask("Which friend of Kit has the team Reds?")
    assert (narrowed.values, narrowed.capped) == (("p48", "p49", "p50"), False)


async def test_running_out_of_time_is_said_and_not_cached(kb, facts, sql):
    graph = KnowledgeGraph(kb, max_seconds=0.5)
    assert (await graph.ask("Who directed Low Tide?")).found
    with sql.transaction():
        sql.execute("LOCK kb_triple")
        answer = await graph.ask("Who directed Night Train?")
    assert (answer.found, answer.capped) == (False, True)
    assert (await graph.ask("Who directed Night Train?")).found


async def test_a_rambling_question_over_cycles_ends_in_time(kb, facts):
    answer = await KnowledgeGraph(kb, max_seconds=0.001).ask("Who is Ada Moss" + "'s spouse" * 60)
    assert (answer.found, answer.capped) == (False, True)
    assert not (await KnowledgeGraph(kb).ask("Who is Ada Moss" + "'s spouse" * 60)).found


async def test_bad_arguments(kb):
    for options in ({"planner": "oracle"}, {"planner": "language_model"}, {"max_rows": 0}, {"mmr_lambda": 2}):
        with pytest.raises(InputError):
            KnowledgeGraph(kb, **options)
    for text in (None, "why " * 500):
        with pytest.raises(InputError, match="question"):
            await KnowledgeGraph(kb).ask(text)
    with pytest.raises(InputError, match="path or mappings"):
        await KnowledgeGraph(kb).teach(None)
    with pytest.raises(InputError, match="path in each argument"):
        await KnowledgeGraph(kb).load(["triples.tsv"])


async def test_a_symbol_that_changes_the_meaning_is_not_dropped(graph, sql):
    sql.execute("INSERT INTO kb_triple VALUES ('Fay_Moss', 'age', '5'), ('C', 'designer', 'Hal_Ito')")
    assert (await graph.ask("Which of Ada Moss's children have age 5?")).values == ("Fay_Moss",)
    for test in ("!= 5", "≥ 5", "-5", "5%"):
        assert not (await graph.ask(f"Which of Ada Moss's children have age {test}?")).found, test
    assert not (await graph.ask("Who is the designer of C#?")).found


async def test_repeated_rows_use_up_no_cap_and_a_cap_lets_no_wrong_example_in(graph, sql):
    sql.execute("INSERT INTO kb_triple SELECT 'Club', 'member', 'Ada' FROM generate_series(1, 1500)")
    assert not (await graph.ask("Who is a member of Club?")).capped
    sql.execute("INSERT INTO kb_triple SELECT 'Club', 'member', 'n' || n FROM generate_series(1, 1500) AS n")
    report = await graph.teach({"text": "Who owns Club?", "relations": ["member"], "answers": ["Nobody"]})
    assert (report.added, report.failed) == (0, 1)
