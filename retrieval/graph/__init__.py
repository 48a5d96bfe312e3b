"""Question answering over triples, which learns from a cache of plans that worked.

A question is parsed by `language`, matched with what `learning` drew from the examples, and turned into a
plan by `planning`. `storage` runs the plan. `teaching` adds triples and examples.
"""

from pgfresh.extras import require_extra

require_extra("search", "The graph")

from retrieval.graph.knowledge_graph import GraphReport, KnowledgeGraph
from retrieval.graph.plan import Answer, Plan

__all__ = ["Answer", "GraphReport", "KnowledgeGraph", "Plan"]
