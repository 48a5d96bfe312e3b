"""What a model wants before a query and before a passage. Without it, such a model ranks much worse."""

import re
from typing import NamedTuple, Self


class Prefixes(NamedTuple):
    query: str = ""
    passage: str = ""

    def unless(self, query: str | None, passage: str | None) -> Self:
        """These, except where the user gave one."""
        return type(self)(
            self.query if query is None else query, self.passage if passage is None else passage
        )


_TASK = "Given a web search query, retrieve relevant passages that answer the query"
# By a part of the model's name, as hubs, Ollama and llama.cpp spell it. The first match counts.
_FAMILIES = {
    r"e5-.*instruct|gte-qwen|stella[-_]en": Prefixes(f"Instruct: {_TASK}\nQuery: "),
    r"qwen3-embedding|papr-embed": Prefixes(f"Instruct: {_TASK}\nQuery:"),
    r"(?<![a-z0-9])e5-(small|base|large)": Prefixes("query: ", "passage: "),
    r"nomic-embed-text|modernbert-embed": Prefixes("search_query: ", "search_document: "),
    r"embeddinggemma": Prefixes("task: search result | query: ", "title: none | text: "),
    r"arctic-embed(2|-[a-z]+-v2)": Prefixes("query: "),
    r"bge-[a-z]+-zh": Prefixes("为这个句子生成表示以用于检索相关文章："),
    r"bge-(small|base|large)|arctic-embed|mxbai-embed-large": Prefixes(
        "Represent this sentence for searching relevant passages: "
    ),
}


def prefixes_for(name: str) -> Prefixes:
    return next(
        (wanted for family, wanted in _FAMILIES.items() if re.search(family, name.lower())), Prefixes()
    )
