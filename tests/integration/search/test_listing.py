"""What lets a caller find its way: lists of documents and attributes, and a budget for one call."""

import pytest

from pgfresh import InputError
from retrieval import Attribute, Conversation
from retrieval.search.assembly import NO_EVIDENCE, NO_ROOM
from tests.support.knowledge import add


@pytest.fixture(autouse=True)
def _documents(sql):
    add(sql, "b", "wool", tenant="acme", tags=["x", "y", "x"], made={"on": "2026-01-31T18:00+01:00"}, size=2)
    add(sql, "a", "wool", title="A", tenant="acme", tags="y", made={"on": "2025-05-01"}, note="long " * 50)
    add(sql, "c", "wool", entity_type="faq", tenant="globex", secret=None, size="10.5")
    add(sql, "draft", "wool", status="draft", tenant="acme", plan="merger")
    sql.execute("INSERT INTO kb_blocked VALUES (%s)", [add(sql, "blocked", "wool", tenant="acme", plan=1)])


async def test_documents_are_listed_by_page_as_search_could_show_them(kb):
    async def listed(view, **options):
        listing = await view.list_documents(**options)
        return [document.key for document in listing.documents], listing.next_offset

    assert await listed(kb, limit=2) == (["a", "b"], 2)
    assert await listed(kb, limit=1, offset=2) == (["c"], None)
    assert await listed(kb, entity_types=["faq"]) == (["c"], None)
    assert await listed(kb.pinned({"tenant": "acme"}), filters={"size": {"gt": 1}}) == (["b"], None)
    with pytest.raises(InputError, match="limit"):
        await kb.list_documents(limit=0)


async def test_each_listed_attribute_and_value_works_as_a_filter(kb):
    found = {attribute.name: attribute for attribute in (await kb.list_attributes()).attributes}
    assert list(found) == ["tenant", "made.on", "size", "tags", "note", "secret"]
    assert found["tags"] == Attribute(
        name="tags", documents=2, distinct_values=2, values=("y", "x"), lowest=None, highest=None
    )
    assert (found["made.on"].lowest, found["made.on"].highest) == (
        "2025-05-01T00:00:00",
        "2026-01-31T17:00:00",
    )
    assert (found["size"].lowest, found["size"].highest, found["note"].values) == (2, 10.5, ())
    for name, attribute in found.items():
        tests = [[value] for value in attribute.values]
        if attribute.lowest is not None:
            tests += [{"lte": attribute.lowest}, {"gte": attribute.highest}]
        for test in tests:
            assert (await kb.list_documents(filters={name: test})).documents, (name, test)
    pinned = await kb.pinned({"tenant": "acme"}).list_attributes()
    assert "secret" not in [each.name for each in pinned.attributes]


async def test_a_filter_on_an_attribute_that_no_document_has_is_named_and_is_no_gap(kb, sql):
    acme = kb.pinned({"tenant": "acme"})
    for view, name, test in [
        (kb, "tennant", "acme"),
        (kb, "made.in", {"gt": 1}),
        (kb, "plan", "merger"),
        (acme, "secret", [None]),  # as if no other tenant had it
    ]:
        outcome = await view.search("wool", filters={"size": 2, name: test})
        assert outcome.message.startswith(f'No document has the attribute "{name}", ')
    assert sql.execute("SELECT * FROM kb_gap").fetchall() == []
    for view, filters in [(kb, {"made.on": "never"}), (acme, {"tags": "z"}), (kb.pinned({"team": 1}), None)]:
        assert (await view.search("wool", filters=filters)).message.startswith(NO_EVIDENCE)


async def test_filters_that_pass_no_document_are_blamed_and_the_words_are_not(kb):
    message = (await kb.search("wool", filters={"tenant": "nobody"})).message
    assert "No document passes the filters." in message
    assert "wool" not in message
    assert 'has "zebra"' in (await kb.search("zebra", filters={"tenant": "acme"})).message


async def test_one_call_can_have_a_budget_of_its_own(make_kb, sql):
    add(sql, "long", *(f"Silk number {n}. " + "Filler text. " * 40 for n in range(40)))
    kb = make_kb(embedding=None, retrieval_context_characters=2000)
    for conversation in (None, None, Conversation()):  # a miss, a hit, and a context that is packed anew
        for budget, least in ((None, 1000), (500, 200), (20_000, 19_000)):
            outcome = await kb.search("silk", context_characters=budget, conversation=conversation)
            assert least < len(outcome.context) <= (budget or 2000)
    cramped = await kb.search("silk", context_characters=100)
    assert (cramped.found, cramped.context, cramped.message) == (True, "", NO_ROOM)
    with pytest.raises(InputError, match="context_characters"):
        await kb.search("silk", context_characters=5)
