"""The SQL that reads a source's table, and compares it with its mirror."""

from collections.abc import Sequence

from db_triggers.names import identifier, literal
from db_triggers.watches.ddl import matches
from retrieval.ingest.document import MAX_TEXT
from retrieval.ingest.sources import BATCH_SIZE
from retrieval.sources.definition import Definition
from retrieval.sources.trigger import key_parts

# Values are spelt alike in every worker, a policy that would hide rows is an error, and we give way to the
# user's migration long before PostgreSQL would choose between us in a deadlock.
SETTINGS = """
    SELECT set_config(name, value, true) FROM (VALUES
        ('DateStyle', 'ISO, YMD'), ('TimeZone', 'UTC'), ('IntervalStyle', 'postgres'), ('lc_monetary', 'C'),
        ('extra_float_digits', '1'), ('bytea_output', 'hex'), ('row_security', 'off'), ('jit', 'off'),
        ('lock_timeout', '200ms')) AS settings (name, value)
"""
# For each of a table's key columns, its type and the schema of its `=`, which may be off the search path.
# A domain gives way to its base type, since a deleted row's key need not pass the checks that it has now.
KEY_TYPES = """
    WITH RECURSIVE types (place, oid) AS (
        SELECT place, atttypid FROM unnest($2::text[]) WITH ORDINALITY AS key (name, place)
        JOIN pg_attribute ON attrelid = to_regclass($1) AND attname = key.name
        UNION ALL SELECT place, typbasetype FROM types JOIN pg_type USING (oid) WHERE typtype = 'd')
    SELECT format_type(t.oid, -1), coalesce(oprnamespace::regnamespace::text, 'pg_catalog')
    FROM types JOIN pg_type t USING (oid) LEFT JOIN pg_operator
        ON (oprname, oprleft, oprright, oprnamespace) = ('=', t.oid, t.oid, typnamespace)
    WHERE typtype <> 'd' ORDER BY place
"""
_TEXT_HASHES = "concat(kb_hash(r.title), kb_hash(r.body))"


def published(source: Definition, *, only: str = "true") -> str:
    """A query for `key_parts`, `title`, `body` and `attributes`. `only` is a condition on the row `t`."""

    def as_text(columns: Sequence[str]) -> str:
        return f"concat_ws(E'\\n\\n', {', '.join(f't.{identifier(column)}' for column in columns)})"

    # These become json, not jsonb, which refuses some values that a json column can hold.
    attributes = ", ".join(f"t.{identifier(column)}" for column in source.attributes)
    return f"""
        SELECT {key_parts(source, "t")} AS key_parts,
               {as_text([source.title]) if source.title else "''"} AS title, {as_text(source.text)} AS body,
               (SELECT to_json(chosen.*)::text FROM (SELECT {attributes}) AS chosen) AS attributes
        FROM {source.table.sql} AS t WHERE {matches(source.where, "t") or "true"} AND {only}"""


def _key(source: Definition) -> str:
    return f"kb_source_key({literal(source.name)}, r.key_parts)"


def _fingerprint(source: Definition, text_hashes: str = _TEXT_HASHES) -> str:
    """Of the row `r`. Its hash is kept in `kb_document.input_hash`."""
    return f"concat({text_hashes}, kb_hash(r.attributes), {_options(source)})"


def _options(source: Definition) -> str:
    return literal(f"{source.format} {source.entity_type}")


def batch_sql(source: Definition, key_types: Sequence[tuple[str, str]]) -> str:
    """Takes a JSON list of keys' parts.

    `body` is NULL if the mirror `has_text` already, if it is too long, or if the batch was already full.
    """
    is_wanted = " AND ".join(
        f"t.{identifier(column)}::{kind} OPERATOR({schema}.=) (wanted.parts ->> {n})::{kind}"
        for n, (column, (kind, schema)) in enumerate(zip(source.key, key_types, strict=True))
    )
    # Each OFFSET 0 keeps what is beneath it from being worked out again for each use.
    return f"""
        WITH hashed AS (
            SELECT r.*, {_key(source)} AS key, {_TEXT_HASHES} AS text_hashes
            FROM jsonb_array_elements(CAST($1::text AS jsonb)) AS wanted (parts),
                 LATERAL ({published(source, only=is_wanted)} OFFSET 0) AS r OFFSET 0
        ), named AS (
            SELECT *, kb_source_entity(key) AS entity_id,
                   kb_hash(text_hashes || {_options(source)}) AS text_hash
            FROM hashed OFFSET 0
        ), compared AS (
            SELECT r.*, has_text, CASE WHEN has_text THEN 0 ELSE length(body) END AS characters
            FROM named AS r, LATERAL (SELECT EXISTS (
                SELECT FROM kb_document d JOIN kb_entity e ON e.id = d.entity_id
                WHERE (e.id, e.key, d.text_hash) = (r.entity_id, r.key COLLATE "default", r.text_hash)
                  AND e.status <> 'draft' OFFSET 0) OFFSET 0) AS mirror (has_text) OFFSET 0)
        SELECT key, entity_id, {_fingerprint(source, "text_hashes")} AS fingerprint, text_hash, has_text,
               title, attributes, characters,
               CASE WHEN NOT has_text AND characters <= {MAX_TEXT}
                     AND sum(characters) OVER (ROWS UNBOUNDED PRECEDING) - characters < {BATCH_SIZE}
                    THEN body END AS body
        FROM compared AS r"""


def comparison_sql(source: Definition) -> str:
    """Queues each row that its mirror lacks or has otherwise, and each entity that has no row."""
    return f"""
        WITH theirs AS MATERIALIZED (
            SELECT key_parts, attributes, {_key(source)} AS key, kb_hash({_fingerprint(source)}) AS input_hash
            FROM ({published(source)} OFFSET 0) AS r
        ), ours AS (
            SELECT e.id, e.key, d.input_hash FROM kb_entity e LEFT JOIN kb_document d ON d.entity_id = e.id
            WHERE e.source = {literal(source.label)}
        )
        INSERT INTO kb_source_queue (source, entity_id, key_parts, bulk, change, attributes)
        SELECT {literal(source.name)}, coalesce(kb_source_entity(theirs.key), ours.id),
               coalesce(key_parts, '{{}}'), true,
               CASE WHEN theirs.key IS NULL THEN 'withdrawal' ELSE 'text' END,
               kb_spell_attributes(theirs.attributes::json)
        FROM theirs FULL JOIN ours ON ours.key = theirs.key COLLATE "C"
        WHERE theirs.input_hash IS DISTINCT FROM ours.input_hash OR theirs.key IS NULL"""


def withdrawal_sql(source: Definition) -> str:
    """Takes entities' ids. Removes them, and counts those that were published.

    One that is blocked stays as an empty draft, so that it is still blocked if its row comes back.
    """
    return f"""
        WITH withdrawn AS (
            SELECT id, status, EXISTS (SELECT FROM kb_blocked WHERE entity_id = id) AS blocked
            FROM kb_entity WHERE id = ANY ($1::bigint[]) AND source = {literal(source.label)}
        ), kept AS (
            UPDATE kb_entity SET status = 'draft', title = '', attributes = '{{}}'
            WHERE id IN (SELECT id FROM withdrawn WHERE blocked) RETURNING id
        ), chunks AS (DELETE FROM kb_chunk WHERE entity_id IN (SELECT id FROM kept)
        ), documents AS (DELETE FROM kb_document WHERE entity_id IN (SELECT id FROM kept)
        ), gone AS (DELETE FROM kb_entity WHERE id IN (SELECT id FROM withdrawn WHERE NOT blocked))
        SELECT count(*) FROM withdrawn WHERE status = 'published'"""
