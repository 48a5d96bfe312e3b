"""Which built-in and extension functions are pure."""

import re
from collections.abc import Mapping

from pgfresh.queries.discovery.catalog import Function
from pgfresh.queries.discovery.datatypes import POLYMORPHIC_TYPES, TIMETZ
from pgfresh.queries.discovery.findings import Uncacheable, unfollowable

# Functions that are STABLE only for settings that are in every key, or catalogs that the witness covers.
PURE_STABLE = frozenset(
    """
    date time timestamp timestamptz timezone make_timestamptz to_char to_date to_timestamp to_number
    date_part date_trunc date_add date_subtract extract generate_series in_range overlaps
    timestamptz_pl_interval timestamptz_mi_interval interval_pl_timestamptz money numeric
    concat concat_ws format textanycat anytextcat array_to_string quote_literal quote_nullable
    convert convert_from convert_to length xml xml_is_well_formed enum_first enum_last enum_range
    to_json to_jsonb row_to_json array_to_json
    to_tsvector json_to_tsvector jsonb_to_tsvector to_tsquery plainto_tsquery phraseto_tsquery
    websearch_to_tsquery ts_headline ts_match_tq ts_match_tt get_current_ts_config
    current_user session_user current_schema current_database current_setting pg_has_role
    """.split()
)
_PURE_STABLE_FAMILIES = re.compile(
    r"""
      (date|timestamp|timestamptz)_(eq|ne|lt|le|gt|ge|cmp)_(date|timestamp|timestamptz)
    | jsonb?_(build_array|build_object|(populate|to)_record(set)?)
    | jsonb?_(object_)?agg(_unique)?(_strict)?(_transfn|_finalfn)?
    """,
    re.VERBOSE,
)
_JSON_TO_RECORD = re.compile(r"jsonb?_(populate|to)_record(set)?")
# Functions named pg_... report on the server, and a few that are marked IMMUTABLE read catalogs.
_ABOUT_THE_SERVER = re.compile(r"_?pg_(?!size_|lsn).*|satisfies_hash_partition|acl.*|ts_lexize")
_CLOCKS = frozenset("now transaction_timestamp statement_timestamp clock_timestamp timeofday age".split())
_HARMLESS_VOLATILE = frozenset(
    """
    clock_timestamp timeofday random random_normal gen_random_uuid uuidv4 uuidv7 array_sample array_shuffle
    timezone currval lastval pg_sleep pg_is_in_recovery pg_relation_size pg_total_relation_size
    pg_table_size pg_indexes_size pg_database_size
    """.split()
)
# These are STABLE, yet take a transaction id, or run the queries of views that are not in the tree.
_STABLE_WITH_EFFECTS = re.compile(r"txid_current|pg_current_xact_id|\w+_to_xml\w*")

# Nothing checks an IMMUTABLE mark, so it is believed only for the C functions of these extensions.
EXTENSIONS = frozenset(
    """
    btree_gist citext cube earthdistance fuzzystrmatch hstore intarray ltree pg_trgm pgcrypto postgis
    seg unaccent uuid-ossp vector
    """.split()
)
_PURE_STABLE_EXTENSIONS = frozenset({"pg_trgm", "unaccent"})
_EXTENSION_SETTINGS: Mapping[str, list[str]] = {
    "pg_trgm": [f"pg_trgm.{kind}similarity_threshold" for kind in ("", "word_", "strict_word_")],
    "vector": """
        hnsw.ef_search hnsw.iterative_scan hnsw.max_scan_tuples hnsw.scan_mem_multiplier
        ivfflat.probes ivfflat.iterative_scan ivfflat.max_probes
        """.split(),
}

# The server's other settings can change with no statement of the session, by a reload or at BEGIN.
_SESSION_SETTINGS = frozenset(
    "application_name datestyle intervalstyle role search_path session_authorization timezone".split()
)


def built_in_refusal(function: Function) -> Uncacheable | None:
    if is_pure_built_in(function):
        return None
    if function.volatility == "v":
        harmless = function.name in _HARMLESS_VOLATILE
    else:
        harmless = not _STABLE_WITH_EFFECTS.fullmatch(function.name)
    if function.name in _CLOCKS:
        return unfollowable(f"it reads the clock with {function}()")
    return Uncacheable(f"it calls {function}(), which is not known to be pure", harmless=harmless)


def is_pure_built_in(function: Function) -> bool:
    if function.volatility == "i":
        return not _ABOUT_THE_SERVER.fullmatch(function.name)
    # The offset of a time with time zone is taken on today's date.
    if function.volatility != "s" or TIMETZ in (function.result, *function.arguments):
        return False
    return function.name in PURE_STABLE or bool(_PURE_STABLE_FAMILIES.fullmatch(function.name))


def parses_fields(function: Function) -> bool:
    """Whether it hands text to the input functions of types that its caller chooses.

    An extension's function can make a value of any type in no other way. hstore's populate_record is one,
    and is marked IMMUTABLE all the same.
    """
    if function.built_in:
        return bool(_JSON_TO_RECORD.fullmatch(function.name))
    return function.result in POLYMORPHIC_TYPES and is_pure_in_extension(function)


def is_pure_in_extension(function: Function) -> bool:
    if function.extension not in EXTENSIONS or function.language not in ("c", "internal"):
        return False
    if function.extension == "postgis" and "transform" in function.name:
        return False  # it reads the table spatial_ref_sys
    return function.volatility == "i" or (
        function.volatility == "s" and function.extension in _PURE_STABLE_EXTENSIONS
    )


def operator_settings(function: Function) -> list[str]:
    """The settings that an extension's function reads, or the index behind its operator."""
    depends = function.volatility == "s" or is_approximate(function)
    return _EXTENSION_SETTINGS.get(function.extension or "", []) if depends else []


def is_approximate(function: Function) -> bool:
    """An index may serve it by taking the nearest rows before filtering, so filtered rows matter too."""
    return function.extension == "vector" and ("distance" in function.name or "product" in function.name)


def is_session_setting(name: str) -> bool:
    return "." in name or name in _SESSION_SETTINGS


def settings_in_source(function: Function) -> list[str]:
    """A declared function is not examined, but the tenant that it plainly reads must be in the key."""
    names = re.findall(r"current_setting\s*\(\s*'([\w.$]+)'", function.source, re.IGNORECASE | re.ASCII)
    return [name.lower() for name in names]
