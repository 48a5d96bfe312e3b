"""Question answering over triples, which learns from a cache of plans that worked."""

from retrieval.graph.knowledge_graph import GraphReport, KnowledgeGraph
from retrieval.graph.plan import Answer, Plan

__all__ = ["Answer", "GraphReport", "KnowledgeGraph", "Plan"]
