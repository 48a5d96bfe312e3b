"""Configuration, from arguments, the environment or `.env`."""

from pydantic import Field
from pydantic_settings import BaseSettings, SettingsConfigDict

from db_triggers.errors import InputError

MAX_TOP_K = 200


class Settings(BaseSettings):
    """Each field can also be set by its name in upper case. See docs/reference/search/settings.md."""

    model_config = SettingsConfigDict(
        env_file=".env",
        env_file_encoding="utf-8-sig",
        env_ignore_empty=True,
        extra="ignore",
        hide_input_in_errors=True,
        allow_inf_nan=False,
    )

    database_url: str | None = Field(default=None, repr=False)
    listener_database_url: str | None = Field(default=None, repr=False)

    retrieval_cache_enabled: bool = True
    retrieval_cache_ttl_seconds: float = Field(default=60, gt=0)
    retrieval_cache_max_entries: int = Field(default=512, ge=1)
    retrieval_max_staleness_seconds: float = Field(default=1.0, gt=0)
    retrieval_selective_invalidation: bool = True

    retrieval_top_k: int = Field(default=5, ge=1, le=MAX_TOP_K)
    retrieval_lexical_weight: float = Field(default=0.4, ge=0)
    retrieval_dense_weight: float = Field(default=0.6, ge=0)
    retrieval_min_similarity: float = Field(default=0.3, ge=0, le=1)
    retrieval_mmr_lambda: float | None = Field(default=None, ge=0, le=1)
    retrieval_context_characters: int = Field(default=8000, ge=100)
    retrieval_search_timeout_seconds: float = Field(default=15, gt=0)

    retrieval_embedding_model: str = "Xenova/all-MiniLM-L6-v2"
    retrieval_embedding_base_url: str | None = Field(default=None, repr=False)
    retrieval_embedding_api_key: str | None = Field(default=None, repr=False)
    retrieval_embedding_query_prefix: str | None = None
    retrieval_embedding_passage_prefix: str | None = None
    retrieval_embedding_cache_max_entries: int = Field(default=2000, ge=1)
    retrieval_embedding_cache_ttl_seconds: float = Field(default=24 * 3600, gt=0)

    retrieval_reranker_model: str = "none"
    retrieval_rerank_cache_max_entries: int = Field(default=1000, ge=1)
    retrieval_rerank_cache_ttl_seconds: float = Field(default=3600, gt=0)

    retrieval_semantic_search: bool = False
    retrieval_semantic_threshold: float = Field(default=0.92, gt=0, le=1)
    retrieval_semantic_cache_max_entries: int = Field(default=5000, ge=1)
    retrieval_semantic_cache_ttl_seconds: float = Field(default=3600, gt=0)

    retrieval_blocklist_cache_max_entries: int = Field(default=1000, ge=1)

    retrieval_chunk_characters: int = Field(default=1000, ge=100, le=20_000)
    retrieval_language_model: str = "none"
    retrieval_language_model_base_url: str | None = Field(default=None, repr=False)
    retrieval_language_model_api_key: str | None = Field(default=None, repr=False)
    retrieval_summary_language: str | None = None
    retrieval_summary_temperature: float = Field(default=0.0, ge=0, le=2)


def require_url(settings: Settings) -> str:
    if not settings.database_url:
        raise InputError("No database is configured. Set DATABASE_URL; `pgfresh db url` gives a local one.")
    return settings.database_url


def require_settings(given: Settings) -> Settings:
    if not isinstance(given, Settings):
        raise InputError(f"settings is a {type(given).__name__}. Pass Settings(database_url=...).")
    return given
