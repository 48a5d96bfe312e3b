"""Which documents search sees, and what refers to them."""

import pytest

from retrieval import Document, PgfreshError
from retrieval.ingest import links


async def test_the_next_search_sees_each_change(kb):
    async def shown():
        first, hits = await kb.search("leave"), kb.cache.hits
        await kb.search("leave")
        assert kb.cache.hits == hits + 1
        return sorted(block.content for block in first.evidence)

    await kb.ingest(Document("other", "", "sick leave"), publish=True)
    await kb.ingest(Document("a", "", "long leave"))
    assert await shown() == ["sick leave"]
    assert await kb.publish("a") == 1
    assert await shown() == ["long leave", "sick leave"]
    await kb.ingest(Document("a", "", "paid leave"))
    assert await shown() == ["paid leave", "sick leave"]
    assert await kb.unpublish("a") == 1
    assert await shown() == ["sick leave"]
    assert await kb.remove("other") == 1
    assert not (await kb.search("leave")).found


async def test_an_unknown_key_changes_nothing(kb, silence):
    await kb.ingest(Document("a", "", "text"))
    with silence():
        for change in (kb.publish, kb.unpublish, kb.remove):
            with pytest.raises(PgfreshError, match="No document has the key 'b"):
                await change("a", "b\0")
            assert await change() == 0


async def test_ingest_publishes_drafts_but_never_revives_the_archived(run, docs, sql):
    def statuses():
        return [status for (status,) in sql.execute("SELECT status FROM kb_entity ORDER BY key")]

    for name in ("a.md", "b.md", "c.md"):
        docs.write(name, name)
    assert "publish --all" in (await run("ingest", docs)).stderr
    await run("unpublish", "--archive", "b.md", "c.md")
    docs.write("c.md", "edited")
    await run("ingest", docs, "--publish")
    assert statuses() == ["published", "archived", "archived"]
    await run("unpublish", "a.md")
    assert statuses() == ["draft", "archived", "archived"]
    await run("publish", "--all")
    await run("publish", "b.md")
    assert statuses() == ["published", "published", "archived"]
    await run("publish", status=2)


async def test_referrers(kb, docs):
    docs.write("hr/leave.md", "See [pay](pay.md#bands) and [[it/vpn]].")
    docs.write("index.html", '<p><a href="hr/pay.md">Pay</a></p>')
    await kb.ingest(docs, publish=True, prefix="wiki/")
    assert await kb.referrers("wiki/hr/pay.md") == ["wiki/hr/leave.md", "wiki/index.html"]
    docs.write("hr/leave.md", "See [[it/vpn]].")
    await kb.ingest(docs, prefix="wiki/")
    await kb.unpublish("wiki/index.html")
    assert await kb.referrers("wiki/hr/pay.md") == []
    assert await kb.referrers("wiki/it/vpn.md") == ["wiki/hr/leave.md"]


async def test_links_are_parsed_once_a_content_and_resolved_for_each_place(kb, monkeypatch):
    await kb.ingest(Document("hr/a.md", "", "[Pay](pay.md)"), publish=True)
    monkeypatch.setattr(links, "link_targets", lambda document: pytest.fail("parsed again"))
    await kb.ingest(Document("it/a.md", "", "[Pay](pay.md)"), publish=True)
    assert await kb.referrers("it/pay.md") == ["it/a.md"]
