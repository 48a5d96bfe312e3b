"""Embedding, reranking and language models: protocols and their adapters."""
