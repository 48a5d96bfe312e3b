"""What requests and responses hold: parsed here, and described for OpenAPI from the same models. No I/O."""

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
from retrieval.outcome import Layer, SearchOutcome
from retrieval.request import MAX_QUERY_CHARACTERS, Scalar
from retrieval.settings import MAX_TOP_K

LAYER_HEADER = "X-Pgfresh-Layer"
MAX_BODY_BYTES = 1024 * 1024


def _whole(value: object) -> object:
    """Accepts 5.0 for 5, since JSON does not tell them apart."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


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
    strict: bool = Field(default=False, description="Catch up first, so that every earlier commit shows.")


class Search(Query):
    """The arguments of a search."""

    model_config = ConfigDict(
        strict=True, json_schema_extra={"examples": [{"q": "parental leave", "top_k": 3}]}
    )

    body_shape: str | None = Field(default=None, description="Short for a filter on this attribute.")
    occasion: str | None = Field(default=None, description="Short for a filter on this attribute.")
    # The search validates these itself, with clearer messages than pydantic gives for a union.
    entity_types: Annotated[list[str] | str | None, SkipValidation] = Field(
        default=None, description="Only entities of these types."
    )
    filters: Annotated[dict[str, Scalar | list[Scalar]] | None, SkipValidation] = Field(
        default=None, description="Only entities whose attributes have these values, or one of a list."
    )
    rule_boost: dict[str, Annotated[float, Field(gt=-1e9, lt=1e9)]] | None = Field(
        default=None,
        description="Added to the scores of these entity ids.",
        json_schema_extra={"propertyNames": {"pattern": "^-?[0-9]{1,18}$"}},
    )


class Problem(BaseModel):
    error: str = Field(description="One line that names the cause and the remedy.")


class Health(BaseModel):
    status: Literal["caching", "bypassing", "down"]
    reason: str | None = Field(
        description="Why it is not caching. If there is a token, it takes that to see."
    )


@lru_cache(maxsize=1024)  # parsing would take longer than the hit
def from_query_string(query_string: bytes) -> dict[str, Any]:
    try:
        return vars(Query.model_validate(dict(parse_qsl(query_string.decode(errors="replace"), True))))
    except ValidationError as error:
        raise _refusal(error, Query) from None


def from_body(body: bytes) -> dict[str, Any]:
    try:
        return vars(Search.model_validate_json(body))
    except ValidationError as error:
        raise _refusal(error, Search) from None


def _refusal(error: ValidationError, model: type[BaseModel]) -> InputError:
    first = error.errors(include_input=False)[0]
    if not first["loc"]:
        return InputError(f'The body must be a JSON object such as {{"q": "..."}} ({first["msg"]}).')
    field = first["loc"][0]
    if first["type"] == "extra_forbidden":
        known = ", ".join(model.model_json_schema()["properties"])
        more = " POST takes filters too." * (model is Query)
        return InputError(f"{field!r:.40} is not expected. Send only: {known}.{more}")
    return InputError(f"{field} is not valid ({first['msg']}).")


def _query_parameters() -> list[dict[str, Any]]:
    schema = Query.model_json_schema()
    return [
        {
            "name": name,
            "in": "query",
            "required": name in schema["required"],
            "description": field.pop("description"),
            "schema": field.get("anyOf", [field])[0],  # a URL has no way to say null
        }
        for name, field in schema["properties"].items()
    ]


def _problems(descriptions: dict[int, str]) -> dict[int | str, dict[str, Any]]:
    content = {"application/json": {"schema": Problem.model_json_schema()}}
    return {status: {"content": content, "description": text} for status, text in descriptions.items()}


IN_THE_URL = {"parameters": _query_parameters()}
IN_THE_BODY = {
    "requestBody": {"required": True, "content": {"application/json": {"schema": Search.model_json_schema()}}}
}
REFUSALS = _problems({401: "The bearer token is missing or wrong.", 403: "The Host header is foreign."})
BODY_PROBLEMS = _problems(
    {408: "The body did not arrive.", 413: f"The body is over {MAX_BODY_BYTES:,} bytes."}
)
SEARCH_RESPONSES = _problems({422: "The field named is not valid.", 503: "The database does not answer."}) | {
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
