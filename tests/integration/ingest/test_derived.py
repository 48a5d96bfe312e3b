"""The durable cache for costly steps, and the summaries that stand on it."""

import json

import pytest

from retrieval import Document, PgfreshError
from retrieval.ingest import derived, summaries
from tests.support.openai_server import completion, failure

LEAVE = Document("leave", "Leave", "## Parental\n\nSixteen weeks.\n\n## Sick\n\nTen days.")


def giving(value):
    async def compute():
        return value

    return compute


class Summarist:
    name = "summarist"

    def __init__(self):
        self.asked = []
        self.fails_on = None

    def complete(self, system, user, **options):
        text = json.loads(user)
        self.asked.append(text)
        if self.fails_on is not None and self.fails_on in text:
            raise RuntimeError("overloaded")
        return f"({text})"


@pytest.fixture
def summarist():
    return Summarist()


@pytest.fixture
async def kb(make_kb, summarist):
    return make_kb(language_model=summarist)


async def test_each_miss_has_its_reason(kb, make_kb):
    step = kb.derived("keywords", model="a", kind="short")
    assert await step.get_or_compute("text", giving((1, 2)), subject="doc") == ([1, 2], "no entry")
    elsewhere = make_kb().derived("keywords", kind="short", model="a")
    assert await elsewhere.get_or_compute("text", pytest.fail) == ([1, 2], None)
    assert await step.get_or_compute("edited", giving(3), subject="doc") == (3, "content changed")
    other = kb.derived("keywords", model="b")
    assert await other.get_or_compute("text", giving(4)) == (4, "configuration changed")
    assert await kb.derived("topics", model="b").get_or_compute("text", giving(5)) == (5, "no entry")
    assert await step.get_or_compute("text", pytest.fail) == ([1, 2], None)


async def test_any_json_is_kept(kb):
    step = kb.derived("step")
    for value in (None, "", 0, False, {"b": "\0\ud800", "a": 10**30}):
        await step.get_or_compute(ascii(value), giving(value), subject="\0" + "é" * 5000)
        assert await step.get_or_compute(ascii(value), pytest.fail) == (value, None)


async def test_what_cannot_be_stored(kb, caplog, column):
    step, large = kb.derived("step"), "x" * derived.MAX_VALUE_BYTES
    assert (await step.get_or_compute("text", giving(large))).value == large
    assert "not stored" in caplog.text
    with pytest.raises(PgfreshError, match="cannot be stored as JSON"):
        await step.get_or_compute("text", giving({1, 2}))
    with pytest.raises(PgfreshError, match="uses the kind"):
        kb.derived("summary")
    assert column("SELECT kind FROM kb_derived") == []


async def test_summaries_are_shown_until_sql_edits_their_text(kb, sql):
    async def shown(query):
        [block] = (await kb.search(query, strict=True)).evidence
        return block.summary, block.document_summary

    await kb.ingest(LEAVE, publish=True)
    assert await shown("parental") == (None, None)
    await kb.ingest(LEAVE, summarize=True)
    parental, sick = "(Leave Parental Sixteen weeks.)", "(Leave Sick Ten days.)"
    assert await shown("parental") == (parental, f"(Leave {parental} {sick})")
    assert parental in (await kb.search("parental")).context
    sql.execute("UPDATE kb_chunk SET content = 'Five days.' WHERE heading = 'Sick'")
    assert await shown("parental") == (parental, None)
    assert await shown("sick days") == (None, None)


async def test_only_changed_text_is_summarised_again(kb, summarist, silence):
    assert (await kb.ingest(LEAVE, summarize=True)).summary_misses == {"no entry": 3}
    with silence():
        await kb.ingest(LEAVE, summarize=True)
        await kb.ingest(LEAVE)
    edited = Document(LEAVE.key, LEAVE.title, LEAVE.text.replace("Ten", "Five"))
    assert (await kb.ingest(edited, summarize=True)).summary_misses == {"content changed": 2}
    assert (await kb.ingest(LEAVE, summarize=True)).summarized == 0
    assert len(summarist.asked) == 5


async def test_a_long_section_is_new_throughout_and_merged_in_rounds(kb, summarist):
    text = "\n\n".join(f"word{n} " * 100 for n in range(25))
    assert (await kb.ingest(Document("a", "", text), summarize=True)).summary_misses == {"no entry": 26}
    assert max(map(len, summarist.asked)) < summaries.MAX_INPUT_CHARACTERS + 100


async def test_another_configuration_redoes_summaries_and_nothing_else(kb, make_kb, summarist):
    await kb.ingest(LEAVE, summarize=True)
    for setting in ({"retrieval_summary_language": "German"}, {"retrieval_summary_temperature": 0.5}):
        report = await make_kb(language_model=summarist, **setting).ingest(LEAVE, summarize=True)
        assert (report.summary_misses, report.embedded) == ({"configuration changed": 3}, 0)


async def test_a_failed_summary_holds_nothing_up_and_is_resumed(kb, summarist):
    summarist.fails_on = "Sick"
    report = await kb.ingest(LEAVE, summarize=True, publish=True)
    assert (report.added, report.summarized, report.ok) == (1, 1, False)
    assert "overloaded" in report.errors[0]
    assert (await kb.search("sick")).found
    summarist.fails_on = None
    report = await kb.ingest(LEAVE, summarize=True)
    assert (report.summarized, report.ok) == (2, True)


async def test_a_model_that_is_down_is_soon_left_alone(kb, summarist):
    summarist.fails_on = ""
    report = await kb.ingest((Document(str(n), "", f"text {n}") for n in range(60)), summarize=True)
    assert report.added == 60
    assert len(summarist.asked) < summaries.MAX_FAILURES + summaries.CONCURRENCY


async def test_summaries_through_an_endpoint(run, server, docs, column):
    docs.write("a.md", "text")
    env = {"RETRIEVAL_LANGUAGE_MODEL": "chat", "RETRIEVAL_LANGUAGE_MODEL_BASE_URL": server.url}
    server.script += [completion(""), failure(429), completion("It is about", "length")]
    assert "empty reply" in (await run("ingest", docs, "--summarize", status=1, **env)).stderr
    assert "1 summarised (1 no entry)" in (await run("ingest", docs, "--summarize", **env)).stdout
    assert column("SELECT DISTINCT summary FROM kb_summary") == ["It is about…"]
    docs.write("a.md", "other text")
    server.script.append(completion(json.dumps('A "small" model\nquotes.')))
    await run("ingest", docs, "--summarize", **env)
    assert column("SELECT DISTINCT summary FROM kb_summary") == ['A "small" model quotes.']
