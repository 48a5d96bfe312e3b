"""Which types are pure: their text depends only on the value and on settings that are in every key."""

from pgfresh.queries.discovery.catalog import Catalog, Type

INTEGER_TYPES = frozenset({"20", "21", "23"})
TEXT_TYPES = frozenset({"25", "1043"})
FLOAT_TYPES = frozenset({"700", "701"})
# anyelement, anyarray, anynonarray, and the three of anycompatible
POLYMORPHIC_TYPES = frozenset({"2283", "2277", "2776", "5077", "5078", "5079"})
TIMETZ, RECORD, UUID_TYPE = "1266", "2249", "2950"
_TIME_TYPES = frozenset({"1082", "1083", "1114", "1184", TIMETZ})

# Of the types that print a catalog's names only regconfig is here, as the witness covers its catalog.
PURE_TYPES = frozenset(
    """
    bool bytea char name int2 int4 int8 float4 float8 numeric money text varchar bpchar oid uuid
    date time timetz timestamp timestamptz interval json jsonb jsonpath xml bit varbit
    inet cidr macaddr macaddr8 point lseg path box polygon line circle tsvector tsquery regconfig
    tid xid xid8 cid pg_lsn pg_snapshot txid_snapshot unknown record _record void cstring
    """.split()
)


def is_pure(datatype: Type) -> bool:
    """Judges the type itself. Its parts, and the functions behind a user's type, are judged separately."""
    is_container = datatype.is_array or datatype.kind in "cdrm"
    return is_container or not datatype.built_in or datatype.name in PURE_TYPES


def holds_time(oid: str, catalog: Catalog) -> bool:
    return any(part.oid in _TIME_TYPES for part in catalog.types_within([oid]))
