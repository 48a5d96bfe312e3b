import pytest

from retrieval import Settings, SyncKnowledgeBase
from tests.support.knowledge import add
from tests.support.models import HashingEmbedder


@pytest.fixture
def settings(kb_dsn, sql):
    chunks = ("Refunds take five days.", "Refunds go to the card.")
    add(sql, "acme", *chunks, title="Money", tenant="acme", tags=["internal"])
    add(sql, "globex", "Refunds take ninety days, or longer in winter.", tenant="globex")
    return Settings(database_url=kb_dsn, retrieval_embedding_model="none")


@pytest.fixture
def sync_kb(settings):
    with SyncKnowledgeBase(settings, embedding=HashingEmbedder()) as kb:
        yield kb
