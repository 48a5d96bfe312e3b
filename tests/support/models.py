"""Models that are quick and the same every time, and that count their work."""

import re
import zlib

import numpy as np


class HashingEmbedder:
    """Texts are alike as far as they share words. `synonyms` makes one word stand for another."""

    def __init__(self, name="hashing", dimensions=64, synonyms=None):
        self.name = name
        self.dimensions = dimensions
        self.synonyms = synonyms or {}
        self.texts = []
        self.error = None

    def embed(self, texts):
        if self.error:
            raise self.error
        self.texts += texts
        vectors = np.zeros((len(texts), self.dimensions), np.float32)
        for vector, text in zip(vectors, texts, strict=True):
            for word in re.findall(r"[a-z0-9]+", text.lower()):
                seed = zlib.crc32(self.synonyms.get(word, word).encode())
                vector += np.random.default_rng(seed).standard_normal(self.dimensions)
        return vectors


class KeywordReranker:
    name = "keyword"

    def __init__(self, favourite):
        self.favourite = favourite
        self.passages = []
        self.error = None

    def score(self, query, passages):
        if self.error:
            raise self.error
        self.passages += passages
        return [float(self.favourite in passage) for passage in passages]
