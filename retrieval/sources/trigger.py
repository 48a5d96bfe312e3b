"""The trigger that queues a source's changed rows.

It has no WHEN clause and no column list, since those would stop the user from dropping or retyping a column.
"""

from collections.abc import Sequence

from db_triggers.names import identifier, literal
from db_triggers.watches.ddl import matches
from retrieval.sources.definition import Definition

# Nothing is written inside a block with a handler, where each row would use up a transaction id.
_BODY = """
DECLARE
    old_key text[];
    new_key text[];
    change text := 'text';
    attributes jsonb;
BEGIN
    BEGIN
        IF TG_OP = 'UPDATE' THEN
            -- From 17 on, a long text that was left alone need not be fetched to be compared.
            IF current_setting('server_version_num')::integer >= 170000 THEN
                IF {unchanged_quickly} THEN RETURN NULL; END IF;
            ELSIF {unchanged} THEN
                RETURN NULL;
            END IF;
        END IF;
        IF TG_OP IN ('UPDATE', 'DELETE') THEN old_key := {old_key}; END IF;
        IF TG_OP IN ('UPDATE', 'INSERT') THEN new_key := {new_key}; END IF;
        -- For search to tell whether it is hiding a document that could have answered.
        IF new_key IS NULL OR ({is_published}) IS NOT TRUE THEN
            change := 'withdrawal';
        ELSE
            attributes := (SELECT kb_spell_attributes(chosen.*) FROM (SELECT {attributes}) AS chosen);
            IF TG_OP = 'UPDATE' AND {same_but_for_attributes} THEN change := 'attributes'; END IF;
        END IF;
    EXCEPTION WHEN OTHERS THEN
        -- A column is gone, or has another type than when this session planned the lines above.
        BEGIN
            IF TG_OP IN ('UPDATE', 'DELETE') THEN EXECUTE {key_query} INTO old_key USING OLD; END IF;
            IF TG_OP IN ('UPDATE', 'INSERT') THEN EXECUTE {key_query} INTO new_key USING NEW; END IF;
        EXCEPTION WHEN OTHERS THEN
            old_key := NULL;
            new_key := NULL;
        END;
    END;
    IF to_regproc('kb_enqueue_change') IS NULL THEN
        -- The knowledge base's schema was renamed. It may get its name back, so the write must leave a mark.
        EXECUTE format('INSERT INTO %s.kb_source_queue (source) VALUES ($1)', (
            SELECT pronamespace::regnamespace FROM pg_trigger JOIN pg_proc p ON p.oid = tgfoid
            WHERE tgrelid = TG_RELID AND tgname = TG_NAME)) USING {name};
        RETURN NULL;
    END IF;
    -- With no key, as after a TRUNCATE, this stands for every row.
    PERFORM kb_enqueue_change({name}, coalesce(new_key, old_key), change, attributes);
    IF old_key <> new_key THEN
        PERFORM kb_enqueue_change({name}, old_key, 'withdrawal', NULL);
    END IF;
    RETURN NULL;
END
"""


def key_parts(source: Definition, row: str) -> str:
    spelled = (f'kb_spell({row}.{identifier(column)}) COLLATE "C"' for column in source.key)
    return f"ARRAY[{', '.join(spelled)}]"


def _equal(columns: Sequence[str]) -> str:
    old, new = (", ".join(f"{row}.{identifier(column)}" for column in columns) for row in ("OLD", "NEW"))
    return f"record_image_eq(ROW({old}), ROW({new}))"


def _in_one_place(column: str) -> str:
    return " = ".join(f"pg_column_toast_chunk_id({row}.{identifier(column)})" for row in ("OLD", "NEW"))


def function_body(source: Definition) -> str:
    texts = [f"({_in_one_place(column)} OR {_equal([column])})" for column in source.text]
    others = [column for column in source.columns if column not in source.text]
    # These are compared first, since a long text must be fetched to be compared.
    short = [column for column in source.columns_besides_attributes if column not in source.text]
    return _BODY.format(
        name=literal(source.name),
        unchanged=_equal(source.columns),
        unchanged_quickly=" AND ".join([_equal(others), *texts]),
        old_key=key_parts(source, "OLD"),
        new_key=key_parts(source, "NEW"),
        is_published=matches(source.where, "NEW") or "true",
        attributes=", ".join(f"NEW.{identifier(column)}" for column in source.attributes),
        same_but_for_attributes=f"{_equal(short)} AND {_equal(source.text)}",
        key_query=literal(f"SELECT {key_parts(source, '($1)')}"),
    )


def function_sql(source: Definition, schema: str, name: str) -> str:
    """The function runs as its owner, so that writers need no rights on the queue."""
    return (
        f"CREATE OR REPLACE FUNCTION {identifier(schema)}.{name}() RETURNS trigger LANGUAGE plpgsql "
        f"SECURITY DEFINER SET search_path = {identifier(schema)}, pg_temp "
        f"AS {literal(function_body(source))}"
    )


def install_sql(source: Definition, schema: str, name: str) -> list[str]:
    """`schema` is the knowledge base's, and `name` is for the function and its row trigger."""
    function, table = f"{identifier(schema)}.{name}()", source.table.sql
    return [
        function_sql(source, schema, name),
        f"REVOKE ALL ON FUNCTION {function} FROM PUBLIC",  # so that nobody else may attach it
        f"CREATE OR REPLACE TRIGGER {name} AFTER INSERT OR UPDATE OR DELETE ON {table} "
        f"FOR EACH ROW EXECUTE FUNCTION {function}",
        f"CREATE OR REPLACE TRIGGER {name}_truncate AFTER TRUNCATE ON {table} EXECUTE FUNCTION {function}",
        # Without ALWAYS, logical replication and session_replication_role = replica skip them.
        f"ALTER TABLE {table} ENABLE ALWAYS TRIGGER {name}, ENABLE ALWAYS TRIGGER {name}_truncate",
    ]


def uninstall_sql(name: str) -> str:
    """The triggers go with their function, under whatever name their table now has."""
    return f"DROP FUNCTION IF EXISTS {name}() CASCADE"
