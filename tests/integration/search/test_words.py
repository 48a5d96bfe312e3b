"""Words of a query that no document has, near spellings, and versions."""

import pytest

from retrieval import Document
from retrieval.models.local import LocalEmbedder
from retrieval.repo import language, statistics
from retrieval.repo import words as word_queries
from retrieval.runtime import runtime_of
from tests.support.knowledge import add, embed, keys
from tests.support.models import HashingEmbedder, KeywordReranker

HELP = {
    "setup": "To set up Acme Mail, open the admin console and add your domain. Set up each mailbox there.",
    "sockets": "The server pushes new messages over websockets.",
    "refunds": "Refunds are paid within five days of a cancellation.",
    "credits": "Thanks to everyone who sent a stack trace. Many thanks!",
    "export": "Error 4711 means that the LDAP export needs more work_mem.",
}


@pytest.fixture
def words(make_kb):
    return make_kb(embedding=None, retrieval_max_staleness_seconds=30)


@pytest.fixture
def help_pages(sql):
    for key, text in HELP.items():
        add(sql, key, text)


async def refresh(kb):
    assert await statistics.refresh_if_due(runtime_of(kb).engine)


async def test_a_version_is_found_with_or_without_its_v_and_by_prefix(words, sql):
    for version in "2.10.3", "v2.11.0", "2.1.0", "v3", "4.4.1rc1", "5.13b2":
        add(sql, version, f"Release notes for {version}")
    await refresh(words)
    for asked, found in [
        ("v2.10.3", "2.10.3"),
        ("2.11.0", "v2.11.0"),
        ("2.10", "2.10.3"),
        ("V2.11", "v2.11.0"),
        ("2.1", "2.1.0"),
        ("3", "v3"),
        ("4.4.1", "4.4.1rc1"),
        ("5.13", "5.13b2"),
        ("4.x", "4.4.1rc1"),
        ("v4.x", "4.4.1rc1"),
        ("2.10.x", "2.10.3"),
    ]:
        assert keys(await words.search(asked)) == [found]
        outcome = await words.search(f"release notes for {asked}")
        assert (keys(outcome)[0], outcome.weak, outcome.unknown_terms) == (found, False, ())
    assert sorted(keys(await words.search("v2"))) == ["2.1.0", "2.10.3", "v2.11.0"]
    other = await words.search("release notes for v2.10.4")
    assert (other.weak, other.unknown_terms, other.corrections) == (True, ("v2.10.4",), {})


@pytest.mark.parametrize("model", [None, LocalEmbedder()], ids=["words", "model"])
async def test_a_name_or_a_code_that_no_document_has_makes_it_weak_and_is_named(make_kb, model):
    kb = make_kb(embedding=model, reranker=KeywordReranker("Acme"))
    await kb.ingest([Document(key, "", text) for key, text in HELP.items()], publish=True)
    for word in "SAML", "Okta", "oauth2", "8443", "2fa", "3ds", "5g":
        outcome = await kb.search(f"set up {word} in Acme Mail")
        assert (keys(outcome)[0], outcome.weak, outcome.unknown_terms) == ("setup", True, (word,))
        assert f'has "{word}"' in outcome.message
    assert (await kb.search("We've set up e.g. SAML")).unknown_terms == ("SAML",)
    for query in (
        "set up Acme Mail",
        "Hi! We've tried to set up Acme Mail, thanks",
        "set up 17 mailboxes in Acme Mail",
        "set up a 10gb mailbox in Acme Mail",
        "set up Acme Mail ASAP",
        "SET UP ACME MAIL TODAY",
        "Set Up Acme Mail Today",
    ):
        outcome = await kb.search(query)
        assert not outcome.weak, query
    assert (await kb.search("set up Acme Mail, thanks ASAP")).message is None
    for query in "set up saml in acme mail", "Saml: set up in Acme Mail", "SET UP SAML IN ACME MAIL":
        assert 'has "saml"' in (await kb.search(query)).message.lower()


async def test_the_default_model_tells_a_rare_word_from_an_everyday_one(make_kb):
    kb = make_kb(embedding=LocalEmbedder())
    await kb.ingest([Document(key, "", text) for key, text in HELP.items()], publish=True)
    assert (await kb.search("set up saml in acme mail")).weak
    everyday = await kb.search("refunds policy")
    assert (everyday.weak, everyday.unknown_terms) == (False, ("policy",))
    assert (await kb.search("a slack trace")).corrections == {}


async def test_a_word_that_the_model_finds_said_otherwise_is_not_missed(make_kb, sql):
    kb = make_kb(embedding=HashingEmbedder(dimensions=512, synonyms={"parka": "coat"}))
    add(sql, "coat", "warm wool coat")
    await embed(kb)
    assert [(await kb.search(f"warm wool {word}")).weak for word in ("Parka", "Kilt")] == [False, True]


async def test_a_capital_marks_no_name_in_german(words, sql):
    language.choose(sql, "german")
    add(sql, "leave", "Den Urlaub beantragen Mitarbeiter im Portal.")
    outcome = await words.search("Wie beantragen Mitarbeiter den Urlaub im Sommer?")
    assert (outcome.weak, outcome.unknown_terms) == (False, ("Sommer",))


async def test_thanks_are_weak_even_where_a_document_has_them(words, sql, help_pages):
    for query in "thanks!", "Great, thank you so much":
        outcome = await words.search(query)
        assert (keys(outcome), outcome.weak) == (["credits"], True)
    sql.execute("UPDATE kb_chunk SET content = 'Water tanks' WHERE content LIKE 'Thanks%'")
    outcome = await words.search("thanks!", strict=True)
    assert (outcome.found, outcome.unknown_terms, outcome.corrections) == (False, ("thanks",), {})


async def test_a_near_spelling_is_searched_for_and_the_outcome_says_so(words, sql, help_pages):
    add(sql, "hotel", "Réservation d'hôtel", "Отпуск")
    for typed, meant, key in [
        ("websokets", "websockets", "sockets"),
        ("Websoket", "websockets", "sockets"),
        ("WebSokets", "websockets", "sockets"),
        ("WEBSOKETS", "websockets", "sockets"),
        ("cancelaltion", "cancellation", "refunds"),
        ("consolle", "console", "setup"),
        ("romain", "domain", "setup"),
        ("reservtion", "réservation", "hotel"),
        ("отпуст", "отпуск", "hotel"),
    ]:
        outcome = await words.search(typed)
        assert (keys(outcome), outcome.weak, outcome.corrections) == ([key], False, {typed: meant})
        assert outcome.unknown_terms == (typed,)
        assert f'"{typed}" was not found, so "{meant}"' in outcome.message


async def test_a_code_a_number_or_a_word_that_is_there_is_left_as_typed(words, sql, help_pages):
    add(sql, "more", "Order 123456 of HTTPS and sha256 for a slack rope by readLine")
    for query in "123457", "HTTPX", "sha257", "work_men", "ldaq", "slack", "readLink":
        assert (await words.search(query)).corrections == {}, query


async def test_a_name_is_still_missed_if_its_near_spelling_is_beside_the_point(words, help_pages):
    outcome = await words.search("set up Slack in Acme Mail")
    assert (keys(outcome)[0], outcome.weak) == ("setup", True)


async def test_a_word_is_known_as_soon_as_it_is_written_and_until_it_is_gone(words, sql, help_pages):
    await refresh(words)
    query = "set up SAML in Acme Mail"

    async def unknown():
        outcome = await words.search(query, top_k=1, strict=True)
        assert keys(outcome) == ["setup"]
        return outcome.unknown_terms

    assert await unknown() == ("SAML",)
    add(sql, "other", "tweed")
    assert (await unknown(), words.cache.hits) == (("SAML",), 1)
    add(sql, "faint", "SAML " + "tweed " * 500)
    assert await unknown() == ()
    sql.execute("UPDATE kb_entity SET status = 'draft' WHERE key = 'faint'")
    assert await unknown() == ("SAML",)


@pytest.mark.parametrize(
    "unseen", [{"tenant": "globex"}, {"tenant": "acme", "status": "draft"}], ids=["tenant", "draft"]
)
async def test_a_pinned_outcome_is_the_same_whichever_words_unseen_documents_have(words, sql, unseen):
    add(sql, "ours", "Merger plans for the stable and the staple", tenant="acme")
    theirs = add(sql, "theirs", "", "", **unseen)
    queries = "merger plans for Initech", "merger with initeck", "stagle", "initech"
    outcomes = []
    for secret in "Initech staple", "Hooli copper", "initeck stable":
        sql.execute("UPDATE kb_chunk SET content = %s WHERE entity_id = %s", [secret, theirs])
        await refresh(words)
        acme = words.pinned({"tenant": "acme"})
        outcomes.append([await acme.search(query, strict=True) for query in queries])
        assert [each.corrections for each in outcomes[-1]] == [{}, {}, {"stagle": "stable"}, {}]
    assert outcomes[0] == outcomes[1] == outcomes[2]
    assert outcomes[0][0].unknown_terms == ("Initech",)


@pytest.mark.parametrize(
    ("ours", "secret"), [("退款", "收购"), ("환불", "인수"), ("คืนเงิน", "ควบรวม"), ("へんきん", "ﾋﾐﾂ")]
)
async def test_a_pinned_score_gives_away_no_word_of_a_script_without_spaces(words, sql, ours, secret):
    add(sql, "ours", ours, tenant="acme")
    theirs = add(sql, "theirs", "", "", tenant="globex")
    acme, query, outcomes = words.pinned({"tenant": "acme"}), f"{ours} {secret}", []
    for text in secret, secret[::-1]:
        sql.execute("UPDATE kb_chunk SET content = %s WHERE entity_id = %s", [text, theirs])
        await refresh(words)
        outcomes.append(await acme.search(query, top_k=1, strict=True))
    assert outcomes[0].evidence[0].score == outcomes[1].evidence[0].score
    assert outcomes[0].unknown_terms == ()


async def test_a_cached_pinned_score_follows_whether_the_tenant_has_a_chinese_word(words, sql):
    add(sql, "ours", "退款", tenant="acme")
    add(sql, "theirs", "收购", "收购", tenant="globex")
    await refresh(words)

    async def score():
        [best] = (await words.pinned({"tenant": "acme"}).search("退款 收购", top_k=1, strict=True)).evidence
        return best.score

    alone = await score()
    assert (await score(), words.cache.hits) == (alone, 1)
    add(sql, "faint", "收购 " + "tweed " * 500, tenant="acme")
    assert await score() > alone
    sql.execute("UPDATE kb_entity SET status = 'draft' WHERE key = 'faint'")
    assert await score() == alone


async def test_a_small_tenant_is_scanned_for_a_word_that_many_others_have_with_the_same_outcome(
    make_kb, sql, monkeypatch
):
    add(sql, "theirs", *["stable budget"] * (word_queries.FEW_POSTINGS + 1), tenant="globex")
    add(sql, "ours", *(f"staples {'plan ' * n}" for n in range(10)), "staple", "stable", tenant="acme")
    add(sql, "draft", "budget", status="draft", tenant="acme")
    kb = make_kb(embedding=None, retrieval_cache_enabled=False)
    await refresh(kb)
    few_pass, scans = word_queries.few_pass, []

    async def noting(*arguments):
        scans.append(await few_pass(*arguments))
        return scans[-1]

    monkeypatch.setattr(word_queries, "few_pass", noting)
    scanned = await kb.pinned({"tenant": "acme"}).search("stagle budget")
    assert (scans, scanned.unknown_terms) == ([True, True], ("stagle", "budget"))
    assert scanned.corrections == {"stagle": "staple"}
    monkeypatch.setattr(word_queries, "FEW_POSTINGS", 10_000)
    assert await kb.pinned({"tenant": "acme"}).search("stagle budget") == scanned
