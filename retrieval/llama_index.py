"""A knowledge base as a LlamaIndex retriever."""

from pgfresh.extras import require_extra

require_extra("llama-index", "This retriever")

from llama_index.core import Settings
from llama_index.core.retrievers import BaseRetriever
from llama_index.core.schema import (
    NodeRelationship,
    NodeWithScore,
    QueryBundle,
    RelatedNodeInfo,
    TextNode,
)

from retrieval.filters import Filters
from retrieval.retrieving import AnyKnowledgeBase, Retrieved, aretrieve, checked_kb, retrieve

__all__ = ["PgfreshRetriever"]


class PgfreshRetriever(BaseRetriever):
    """Gives a node for each of the best documents of `kb`, with its passages that match.

    The other arguments are those of `search`.
    """

    def __init__(
        self,
        kb: AnyKnowledgeBase,
        *,
        top_k: int | None = None,
        filters: Filters | None = None,
        entity_types: list[str] | None = None,
        min_score: float | None = None,
        context_characters: int | None = None,
        strict: bool = False,
    ) -> None:
        super().__init__(callback_manager=Settings.callback_manager)
        self._kb = checked_kb(kb)
        self._options = {
            "top_k": top_k,
            "filters": filters,
            "entity_types": entity_types,
            "min_score": min_score,
            "context_characters": context_characters,
            "strict": strict,
        }

    def _retrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        return list(map(_node, retrieve(self._kb, query_bundle.query_str, self._options)))

    async def _aretrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        return list(map(_node, await aretrieve(self._kb, query_bundle.query_str, self._options)))


def _node(found: Retrieved) -> NodeWithScore:
    # LlamaIndex keeps a score beside its node, where rerankers replace it. A copy would then mislead.
    metadata = {name: value for name, value in found.metadata.items() if name != "score"}
    # It also shows a model all metadata unless told otherwise, and attributes may not be meant for that.
    hidden = [name for name in metadata if name != "key"]
    node = TextNode(
        id_=found.id,
        text=found.text,
        metadata=metadata,
        excluded_llm_metadata_keys=hidden,
        excluded_embed_metadata_keys=hidden,
        relationships={NodeRelationship.SOURCE: RelatedNodeInfo(node_id=metadata["key"])},
    )
    return NodeWithScore(node=node, score=found.score)
