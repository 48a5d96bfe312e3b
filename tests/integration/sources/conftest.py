from tests.support.articles import kb, partitioned

__all__ = ["kb", "partitioned"]
