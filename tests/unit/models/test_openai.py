"""The OpenAI adapters, against a local HTTP server."""

import sys
import traceback
from contextlib import closing

import numpy as np
import pytest

from pgfresh.core.store import Store
from retrieval.ingest.fitting import embed_whole
from retrieval.models.openai import THINKING_TOKENS, OpenAIEmbedder, OpenAILanguageModel
from retrieval.models.protocols import ModelError, TruncatedReplyError
from retrieval.search.model_caches import CachedEmbedder
from tests.support.openai_server import OpenAIServer, Reply, completion, failure, word_vector

KEY = "sk-very-secret"


@pytest.fixture
def server():
    with OpenAIServer() as server:
        yield server


@pytest.fixture
def embedder(server):
    with closing(OpenAIEmbedder("small", base_url=server.url, api_key=KEY)) as embedder:
        yield embedder


@pytest.fixture
def model(server):
    with closing(OpenAILanguageModel("chat", base_url=server.url, api_key=KEY)) as model:
        yield model


def test_embeds_in_batches_and_in_order(server, embedder):
    texts = [f"word{number}" for number in range(100)]
    assert embedder.embed(texts).tolist() == [word_vector(text) for text in texts]
    assert [len(request.body["input"]) for request in server.requests] == [64, 36]
    assert server.requests[0].authorization == f"Bearer {KEY}"


def test_vectors_follow_their_index_and_blank_texts_get_zeros(server, embedder):
    server.script.append(
        Reply({"data": [{"index": 1, "embedding": [0, 2]}, {"index": 0, "embedding": [3, 0]}]})
    )
    assert embedder.embed(["a", " ", "b\ud800"]).tolist() == [[1, 0], [0, 0], [0, 1]]
    assert np.array_equal(embedder.embed([""]), np.zeros((1, 64)))


@pytest.mark.parametrize(
    "body",
    [
        b"<html>",
        b"",
        [],
        {"data": []},
        {"data": [{"embedding": []}]},
        {"data": [{"embedding": [None]}]},
        {"data": [{"embedding": "text"}]},
        {"data": [{"embedding": [1]}, {"embedding": [1]}]},
    ],
)
def test_malformed_embeddings(server, embedder, body):
    server.script.append(Reply(body))
    with pytest.raises(ModelError, match="malformed"):
        embedder.embed(["a"])


def test_completes_with_a_schema(server, model):
    server.script.append(completion(' {"a": 1}\n'))
    assert model.complete("be brief", "hi", max_tokens=9, json_schema={"type": "object"}) == '{"a": 1}'
    body = server.requests[0].body
    assert (body["model"], body["max_tokens"], body["temperature"]) == ("chat", 9, 0)
    assert [message["content"] for message in body["messages"]] == ["be brief", "hi"]
    assert body["response_format"]["json_schema"]["schema"] == {"type": "object"}


def test_rate_limits_and_server_errors_are_retried(server, model):
    server.script.extend([failure(429), failure(503), completion("done")])
    assert model.complete("s", "u", max_tokens=9) == "done"


@pytest.mark.parametrize(
    ("replies", "message"),
    [
        ([failure(429)] * 3, "429.*rate limit"),
        ([failure(401, f"bad key\n{KEY}")], "401.*API key"),
        ([failure(404)], "/v1"),
        ([completion(" ")], "empty"),
        ([completion(None)], "empty"),
        ([completion(["a"])], "malformed"),
        ([completion("prose")], "JSON"),
        ([Reply({"choices": []})], "malformed"),
        ([Reply(b'{"choices": [{"mess')], "malformed"),
    ],
)
def test_failures_are_one_line_without_the_key(server, model, replies, message):
    server.script.extend(replies)
    with pytest.raises(ModelError, match=message) as caught:
        model.complete("s", "u", max_tokens=9, json_schema={})
    assert "\n" not in str(caught.value)
    assert KEY not in "".join(traceback.format_exception(caught.value))
    assert len(server.requests) == len(replies)


def test_a_truncated_reply_keeps_its_text(server, model):
    server.script.append(completion("It beg", "length"))
    with pytest.raises(TruncatedReplyError, match="9 tokens") as caught:
        model.complete("s", "u", max_tokens=9)
    assert caught.value.text == "It beg"


def test_a_model_that_refuses_an_option_is_not_sent_it_again(server, model):
    refusals = ("Unsupported parameter: 'max_tokens'", "'temperature' does not support 0 with this model")
    server.script.extend(
        [*(failure(400, message) for message in refusals), completion("one"), completion("two")]
    )
    assert [model.complete("s", "u", max_tokens=9) for _ in range(2)] == ["one", "two"]
    assert server.requests[-1].body.keys() == {"model", "messages", "max_completion_tokens"}


@pytest.mark.parametrize("cut_off", ["", "<think>First I should"])
def test_a_model_that_thinks_gets_room_for_it_and_its_thought_is_dropped(server, model, cut_off):
    server.script.extend([completion(cut_off, "length"), completion("<think>Hm.</think>\n\nThe answer.")])
    assert model.complete("s", "u", max_tokens=120) == "The answer."
    assert [request.body["max_tokens"] for request in server.requests] == [120, 120 + THINKING_TOKENS]


async def test_one_text_that_is_too_large_costs_no_other_its_vector(server, embedder):
    usual = server.reply

    def reply(request):
        too_large = max(map(len, request.body["input"])) > 500
        return failure(500, "input is too large to process") if too_large else usual(request)

    server.reply = reply
    texts = ["one", "two", "long " * 150, "four", "five", "six"]
    vectors = await embed_whole(CachedEmbedder(embedder, Store(max_entries=9, ttl=9)), texts)
    assert [int(vector.argmax()) for vector in vectors] == [np.argmax(word_vector(text)) for text in texts]


@pytest.mark.parametrize(
    ("name", "options", "sent"),
    [
        ("intfloat/e5-small-v2", {}, ["query: a", "passage: a"]),
        ("nomic-embed-text:latest", {}, ["search_query: a", "search_document: a"]),
        ("intfloat/e5-small-v2", {"query_prefix": "q ", "passage_prefix": ""}, ["q a", "a"]),
        ("text-embedding-3-small", {}, ["a", "a"]),
    ],
)
async def test_queries_and_passages_each_get_their_prefix(server, name, options, sent):
    with closing(OpenAIEmbedder(name, base_url=server.url, **options)) as model:
        embedder = CachedEmbedder(model, Store(max_entries=9, ttl=9))
        await embedder.embed_query("a")
        await embedder.embed(["a"])
    assert [text for request in server.requests for text in request.body["input"]] == sent


def test_a_silent_server_times_out(server):
    server.script.append(Reply(hang=True))
    embedder = OpenAIEmbedder("small", base_url=server.url, timeout=0.1, retries=0)
    with closing(embedder), pytest.raises(ModelError, match="did not answer"):
        embedder.embed(["a"])


def test_a_server_that_is_down():
    with OpenAIServer() as server:
        embedder = OpenAIEmbedder("small", base_url=server.url.replace("//", "//me:hunter2@"), retries=0)
    with closing(embedder), pytest.raises(ModelError, match="cannot be reached") as caught:
        embedder.embed(["a"])
    assert "hunter2" not in str(caught.value)


def test_the_environments_key_goes_only_to_the_environments_server(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    for usual_url in (server.url + "/other", server.url):
        monkeypatch.setenv("OPENAI_BASE_URL", usual_url)
        with closing(OpenAIEmbedder("small", base_url=server.url)) as embedder:
            embedder.embed(["a"])
    assert [KEY in request.authorization for request in server.requests] == [False, True]


def test_a_missing_extra(embedder, monkeypatch):
    monkeypatch.setitem(sys.modules, "openai", None)
    with pytest.raises(ModelError, match=r"pip install 'pgfresh\[openai\]'"):
        embedder.embed(["a"])
