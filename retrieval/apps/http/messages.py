"""What requests and responses hold: parsed here, and described for OpenAPI from the same models. No I/O."""

import json
from functools import lru_cache
from typing import Annotated, Any, Literal, get_args
from urllib.parse import parse_qsl

from pydantic import (
    AliasChoices,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    SkipValidation,
    ValidationError,
)

from db_triggers.errors import InputError
from retrieval.filters import JsonFilters
from retrieval.outcome import AttributeListing, Excerpt, Layer, Listing, SearchOutcome
from retrieval.request import (
    MAX_CONTEXT_CHARACTERS,
    MAX_LISTED,
    MAX_OFFSET,
    MAX_PASSAGES,
    MAX_QUERY_CHARACTERS,
    MIN_CONTEXT_CHARACTERS,
)
from retrieval.settings import MAX_TOP_K

LAYER_HEADER = "X-Pgfresh-Layer"
MAX_BODY_BYTES = 1024 * 1024


def _whole(value: object) -> object:
    """Accepts 5.0 for 5, since JSON does not tell them apart."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


# The knowledge base checks these itself, in better words than a union's errors.
_Types = Annotated[list[str] | str | None, SkipValidation, Field(description="Only entities of these types.")]
_Filters = Annotated[
    JsonFilters | None,
    SkipValidation,
    Field(description="Only entities whose attributes have these values, one of a list, or lie in a range."),
]


class Query(BaseModel):
    # Unknown fields are refused, since ignoring a misspelled filter would return what it should hide.
    model_config = ConfigDict(extra="forbid")

    query_text: str = Field(
        validation_alias=AliasChoices("q", "query_text"),
        max_length=MAX_QUERY_CHARACTERS,
        title="Query",
        description="The question. It may also be sent as `query_text`.",
    )
    top_k: Annotated[int, Field(ge=1, le=MAX_TOP_K), BeforeValidator(_whole)] | None = Field(
        default=None, description="How many documents to return."
    )
    offset: Annotated[int, Field(ge=0, le=MAX_OFFSET), BeforeValidator(_whole)] = Field(
        default=0, description="How many documents to skip, for the next page."
    )
    min_score: Annotated[float, Field(gt=-1e9, lt=1e9)] | None = Field(
        default=None, description="Leave out what scores less. The outcome is weak if that is all there is."
    )
    context_characters: (
        Annotated[int, Field(ge=MIN_CONTEXT_CHARACTERS, le=MAX_CONTEXT_CHARACTERS), BeforeValidator(_whole)]
        | None
    ) = Field(default=None, description="The most that `context` may hold.")
    strict: bool = Field(default=False, description="Catch up first, so that every earlier commit shows.")


class Search(Query):
    """The arguments of a search."""

    model_config = ConfigDict(
        strict=True, json_schema_extra={"examples": [{"q": "parental leave", "top_k": 3}]}
    )

    body_shape: str | None = Field(default=None, description="Short for a filter on this attribute.")
    occasion: str | None = Field(default=None, description="Short for a filter on this attribute.")
    entity_types: _Types = None
    filters: _Filters = None
    rule_boost: dict[str, Annotated[float, Field(gt=-1e9, lt=1e9)]] | None = Field(
        default=None,
        description="Added to the scores of these entity ids.",
        json_schema_extra={"propertyNames": {"pattern": "^-?[0-9]{1,18}$"}},
    )


class Place(BaseModel):
    model_config = ConfigDict(extra="forbid")

    key: str = Field(description="The document's key, as evidence gives it.")
    around: Annotated[int, Field(ge=-(2**31), le=2**31), BeforeValidator(_whole)] | None = Field(
        default=None, description="A passage's position, to get it with its surroundings."
    )
    offset: Annotated[int, Field(ge=0, le=2**31), BeforeValidator(_whole)] = Field(
        default=0, description="Instead, how many passages to skip."
    )
    limit: Annotated[int, Field(ge=1, le=MAX_PASSAGES), BeforeValidator(_whole)] | None = Field(
        default=None,
        description="The most passages to give: by default 3 with `around`, and otherwise 1,000.",
    )


class Read(Place):
    """Which document to read, and which part of it."""

    model_config = ConfigDict(strict=True, json_schema_extra={"examples": [{"key": "leave.md", "around": 2}]})

    entity_types: _Types = None
    filters: _Filters = None


class Page(BaseModel):
    model_config = ConfigDict(extra="forbid")

    offset: Annotated[int, Field(ge=0, le=2**31), BeforeValidator(_whole)] = Field(
        default=0, description="How many documents to skip."
    )
    limit: Annotated[int, Field(ge=1, le=MAX_LISTED), BeforeValidator(_whole)] = Field(
        default=100, description="The most documents to give."
    )


class Unfiltered(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Selection(Unfiltered):
    """Which documents to consider."""

    model_config = ConfigDict(strict=True, json_schema_extra={"examples": [{"filters": {"country": "fr"}}]})

    entity_types: _Types = None
    filters: _Filters = None


class FilteredPage(Page, Selection):
    """Which documents to list."""


class Problem(BaseModel):
    error: str = Field(description="One line that names the cause and the remedy.")


class Health(BaseModel):
    status: Literal["caching", "bypassing", "down"]
    reason: str | None = Field(
        description="Why it is not caching. If there is a token, it takes one that is not pinned to see."
    )


@lru_cache(maxsize=1024)  # parsing would take longer than the hit
def from_query_string(model: type[BaseModel], query_string: bytes) -> dict[str, Any]:
    try:
        return vars(model.model_validate(dict(parse_qsl(query_string.decode(errors="replace"), True))))
    except ValidationError as error:
        raise _refusal(error, model) from None


def from_body(model: type[BaseModel], body: bytes) -> dict[str, Any]:
    try:
        return vars(model.model_validate_json(body))
    except ValidationError as error:
        raise _refusal(error, model) from None


def _refusal(error: ValidationError, model: type[BaseModel]) -> InputError:
    first = error.errors(include_input=False)[0]
    if not first["loc"]:
        example = json.dumps(dict.fromkeys(model.model_json_schema().get("required", ()), "..."))
        return InputError(f"The body must be a JSON object such as {example} ({first['msg']}).")
    field = first["loc"][0]
    if first["type"] == "extra_forbidden":
        known = ", ".join(model.model_json_schema()["properties"])
        only = f" Send only: {known}." * bool(known)
        more = " POST takes filters too." * ("filters" not in model.model_fields)
        return InputError(f"{field!r:.40} is not expected.{only}{more}")
    return InputError(f"{field} is not valid ({first['msg']}).")


def in_the_url(model: type[BaseModel]) -> dict[str, Any]:
    schema = model.model_json_schema()
    parameters = [
        {
            "name": name,
            "in": "query",
            "required": name in schema.get("required", ()),
            "description": field.pop("description"),
            "schema": field.get("anyOf", [field])[0],  # a URL has no way to say null
        }
        for name, field in schema["properties"].items()
    ]
    return {"parameters": parameters}


def in_the_body(model: type[BaseModel]) -> dict[str, Any]:
    content = {"application/json": {"schema": model.model_json_schema()}}
    return {"requestBody": {"required": True, "content": content}}


def _problems(descriptions: dict[int, str]) -> dict[int | str, dict[str, Any]]:
    content = {"application/json": {"schema": Problem.model_json_schema()}}
    return {status: {"content": content, "description": text} for status, text in descriptions.items()}


REFUSALS = _problems(
    {
        401: "The bearer token is missing or wrong.",
        403: "The Host header is foreign, or the token is pinned and the route cannot be filtered.",
    }
)
BODY_PROBLEMS = _problems(
    {408: "The body did not arrive.", 413: f"The body is over {MAX_BODY_BYTES:,} bytes."}
)
_FAILURES = _problems({422: "The field named is not valid.", 503: "The database does not answer."})
READ_RESPONSES = _FAILURES | {
    **_problems({404: "No such document is published and passes the filters."}),
    200: {"model": Excerpt, "description": "The passages, in reading order."},
}
LISTING_RESPONSES = _FAILURES | {200: {"model": Listing, "description": "A page, in the order of the keys."}}
ATTRIBUTES_RESPONSES = _FAILURES | {200: {"model": AttributeListing, "description": "What filters can test."}}
SEARCH_RESPONSES = _FAILURES | {
    200: {
        "model": SearchOutcome,
        "description": "The outcome, even if nothing was found.",
        "headers": {
            LAYER_HEADER: {
                "description": "The layer that answered.",
                "schema": {"type": "string", "enum": list(get_args(Layer))},
            }
        },
    }
}
HEALTH_RESPONSES: dict[int | str, dict[str, Any]] = {
    200: {"model": Health, "description": "Searches are being answered."},
    503: {"model": Health, "description": "The database is down."},
}
