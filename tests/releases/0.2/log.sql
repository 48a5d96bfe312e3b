DO $pgfresh1$
DECLARE
    storage text := $pgfresh$-- The log's storage. It is unlogged, so it adds no WAL and no publication takes it along.
-- Nothing is unique, so that rows which a restore brings cannot collide with those already here.
CREATE UNLOGGED TABLE IF NOT EXISTS pgfresh_log.changes (
    xid xid8 NOT NULL,
    relation oid NOT NULL,
    scopes text[] NOT NULL
) WITH (vacuum_truncate = false);
CREATE INDEX IF NOT EXISTS changes_xid ON pgfresh_log.changes (xid);
ALTER TABLE pgfresh_log.changes REPLICA IDENTITY FULL;

-- Points in the log's past, up to which it can be pruned.
CREATE UNLOGGED TABLE IF NOT EXISTS pgfresh_log.marks (
    xid xid8 NOT NULL,
    snapshot pg_snapshot NOT NULL,
    cluster bigint NOT NULL
) WITH (vacuum_truncate = false);
CREATE INDEX IF NOT EXISTS marks_xid ON pgfresh_log.marks (xid);
ALTER TABLE pgfresh_log.marks REPLICA IDENTITY FULL;

-- Holds the time, in milliseconds, up to which the bell's allowance is spent.
CREATE SEQUENCE IF NOT EXISTS pgfresh_log.bell;

-- Holds a random number, which hides a transaction's notes from its writer.
CREATE SEQUENCE IF NOT EXISTS pgfresh_log.secret;
$pgfresh$;
    names text[] := ARRAY['ring_v1', 'prune_v1', 'append_unseen_v1', 'append_v1', 'read_v1', 'tripwire_v1', 'residue_v1'];
    heads text[] := ARRAY[$pgfresh$CREATE OR REPLACE FUNCTION pgfresh_log.ring_v1() RETURNS boolean
LANGUAGE plpgsql AS $pgfresh$, $pgfresh$CREATE OR REPLACE FUNCTION pgfresh_log.prune_v1(keep integer) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET enable_bitmapscan = off
SET jit = off SET lock_timeout = '1ms' AS $pgfresh$, $pgfresh$CREATE OR REPLACE FUNCTION pgfresh_log.append_unseen_v1(written oid, wanted text[]) RETURNS integer
LANGUAGE plpgsql SET enable_seqscan = off SET enable_tidscan = on AS $pgfresh$, $pgfresh$CREATE OR REPLACE FUNCTION pgfresh_log.append_v1(relation oid, scopes text[]) RETURNS integer
LANGUAGE plpgsql AS $pgfresh$, $pgfresh$CREATE OR REPLACE FUNCTION pgfresh_log.read_v1(since pg_snapshot) RETURNS text
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off
SET enable_bitmapscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $pgfresh$, $pgfresh$CREATE OR REPLACE FUNCTION pgfresh_log.tripwire_v1(wanted oid[]) RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $pgfresh$, $pgfresh$CREATE OR REPLACE FUNCTION pgfresh_log.residue_v1(functions oid[], types oid[], names name[]) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $pgfresh$];
    sources text[] := ARRAY[$pgfresh$
DECLARE
    moment bigint := date_part('epoch', clock_timestamp()) * 1000;
    spent bigint := pg_sequence_last_value(to_regclass('pgfresh_log.bell'));
    ignored text;
BEGIN
    -- An allowance that is spent further ahead than it can be means that the clock was set back.
    IF spent - moment BETWEEN 3000 AND 4000 THEN
        RETURN false;
    END IF;
    IF lower(current_setting('pgfresh.bell', true)) IN ('off', 'false', 'no', '0') THEN
        RETURN false;
    END IF;
    -- The lock's key changes ten times a second, so that a long transaction silences others no longer.
    IF NOT pg_try_advisory_xact_lock(1885824626, mod(moment / 100, 1000000)::int4) THEN
        RETURN false;
    END IF;
    -- A commit that notifies fails once the queue is full.
    IF pg_notification_queue_usage() > 0.25 THEN
        RETURN false;
    END IF;
    ignored := setval(to_regclass('pgfresh_log.bell'),
                      CASE WHEN spent - moment BETWEEN 0 AND 3000 THEN spent ELSE moment END + 10);
    ignored := pg_notify('kb_published', '{"v": 1, "table": "pgfresh_log.changes"}');
    RETURN true;
END
$pgfresh$, $pgfresh$
DECLARE
    own xid8;
    here bigint;
    cutoff record;
    oldest xid8;
BEGIN
    -- Reading the log would make SERIALIZABLE writers conflict with each other.
    IF current_setting('transaction_isolation') = 'serializable' THEN
        RETURN false;
    END IF;
    own := pg_current_xact_id();
    here := (pg_control_system()).system_identifier;
    INSERT INTO pgfresh_log.marks VALUES (own, pg_current_snapshot(), here);
    SELECT xid, snapshot INTO cutoff FROM pgfresh_log.marks
    WHERE cluster = here AND xid < own ORDER BY xid DESC OFFSET keep - 1 LIMIT 1;
    IF NOT FOUND THEN
        RETURN false;
    END IF;

    -- Starting at the previous cutoff skips the dead rows that await VACUUM.
    WITH passed AS (
        DELETE FROM pgfresh_log.marks WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM pgfresh_log.marks WHERE xid < cutoff.xid FOR UPDATE SKIP LOCKED))
        RETURNING pg_snapshot_xmin(snapshot) AS xid)
    SELECT xid INTO oldest FROM passed ORDER BY xid LIMIT 1;
    -- Now and then, look for rows that a pruner held and then rolled back, or that a restore brought.
    IF oldest IS NULL OR hashtext(own::text) & 63 = 0 THEN
        oldest := '0';
        DELETE FROM pgfresh_log.changes WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM pgfresh_log.changes
            WHERE xid >= pg_snapshot_xmax(pg_current_snapshot()) AND xid <> own FOR UPDATE SKIP LOCKED));
        DELETE FROM pgfresh_log.marks WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM pgfresh_log.marks
            WHERE xid >= pg_snapshot_xmax(pg_current_snapshot()) AND xid <> own FOR UPDATE SKIP LOCKED));
    END IF;
    DELETE FROM pgfresh_log.changes WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM pgfresh_log.changes
        WHERE xid >= oldest AND xid < pg_snapshot_xmax(cutoff.snapshot)
          AND pg_visible_in_snapshot(xid, cutoff.snapshot)
        FOR UPDATE SKIP LOCKED));
    INSERT INTO pgfresh_log.changes VALUES (own, 0, ARRAY[cutoff.xid::text]);
    RETURN true;
EXCEPTION WHEN OTHERS THEN
    RETURN false;
END
$pgfresh$, $pgfresh$
DECLARE
    secret bigint := coalesce(
        pg_sequence_last_value(to_regclass('pgfresh_log.secret')),
        setval(to_regclass('pgfresh_log.secret'), abs(uuid_hash_extended(gen_random_uuid(), 0) / 2) + 1));
    added integer := 0;
    scope text;
    head text;
    setting text;
    notes text;
    candidate text;
    note text;
    start integer;
    place tid;
    entry pgfresh_log.changes;
BEGIN
    IF secret IS NULL THEN
        wanted := '{*}';
    END IF;
    <<scopes>>
    FOREACH scope IN ARRAY wanted LOOP
        head := rtrim(scope, '*-0123456789abcdef');  -- "column=", or nothing for the whole table
        -- Columns share a few settings, as a session never forgets the name of one.
        setting := concat('pgfresh.notes_', secret, '_', hashtext(concat(written, head)) & 63);
        notes := coalesce(current_setting(setting, true), '');
        FOREACH candidate IN ARRAY ARRAY[head || '*', scope] LOOP
            note := concat(' ', written, '/', candidate, '(');
            start := strpos(notes, note);
            IF start > 0 THEN
                place := '(' || split_part(substr(notes, start + length(note), 20), ')', 1) || ')';
                SELECT * INTO entry FROM pgfresh_log.changes WHERE ctid = place;
                CONTINUE scopes WHEN entry.xid = pg_current_xact_id() AND entry.relation = written
                                 AND candidate = ANY (entry.scopes);
            END IF;
        END LOOP;
        note := concat(' ', written, '/', head);
        IF octet_length(notes) - octet_length(replace(notes, note, '')) >= 256 * octet_length(note) THEN
            scope := head || '*';
        END IF;
        INSERT INTO pgfresh_log.changes VALUES (pg_current_xact_id(), written, ARRAY[scope])
        RETURNING ctid INTO place;
        notes := set_config(setting, concat(' ', written, '/', scope, place, notes), true);
        added := added + 1;
    END LOOP;
    RETURN added;
END
$pgfresh$, $pgfresh$
DECLARE
    -- A dot for each of the transaction's first writes. Whatever a writer sets it to, the write is logged.
    tally text := current_setting('pgfresh.tally', true);
    added integer := 1;
    ignored boolean;
BEGIN
    -- If the log was dropped, listeners stop caching and the write goes on.
    IF to_regclass('pgfresh_log.changes') IS NULL THEN
        RETURN 0;
    -- For a few writes, logging each is cheaper than keeping notes.
    ELSIF octet_length(tally) >= 8 THEN
        added := pgfresh_log.append_unseen_v1(relation, scopes);
    ELSE
        INSERT INTO pgfresh_log.changes VALUES (pg_current_xact_id(), relation, scopes);
        -- The first write rings. Under load the bell's allowance is mostly spent, and this spares the call.
        IF set_config('pgfresh.tally', concat(tally, '.'), true) = '.' AND (
            abs(pg_sequence_last_value(to_regclass('pgfresh_log.bell'))
                - date_part('epoch', clock_timestamp()) * 1000 - 3500) < 500) IS NOT TRUE THEN
            ignored := pgfresh_log.ring_v1();
        END IF;
    END IF;
    -- One row in 512, by chance. A sequence would change what lastval() tells the application.
    IF hashfloat8(date_part('epoch', clock_timestamp())) & 511 < added THEN
        ignored := pgfresh_log.prune_v1(32);
    END IF;
    RETURN added;
END
$pgfresh$, $pgfresh$
DECLARE
    reader name;
BEGIN
    -- The usual case, and much cheaper to find out than the query below is to start.
    PERFORM FROM pgfresh_log.changes WHERE xid >= pg_snapshot_xmin(since) LIMIT 1;
    IF NOT FOUND THEN
        RETURN NULL;
    END IF;
    reader := coalesce(nullif(current_setting('role'), 'none'), session_user);
    RETURN (
        SELECT json_object_agg(relation, CASE WHEN scopes <> '{*}' AND (
            SELECT bool_or(has_table_privilege(reader, c.oid, 'SELECT')
                           AND has_schema_privilege(reader, c.relnamespace, 'USAGE'))
                   AND NOT bool_or(c.relrowsecurity)
            FROM pg_class c
            WHERE c.oid = ANY (relation || ARRAY(SELECT pg_partition_ancestors(relation)::oid))
        ) THEN scopes ELSE '{*}' END)
        FROM (
            SELECT relation, array_agg(DISTINCT scope COLLATE "C") AS scopes
            FROM (
                SELECT relation, unnest(scopes) AS scope FROM pgfresh_log.changes
                WHERE xid >= pg_snapshot_xmax(since) AND xid < pg_snapshot_xmax(pg_current_snapshot())
                UNION ALL
                SELECT relation, unnest(scopes) FROM pgfresh_log.changes
                WHERE xid = ANY (ARRAY(SELECT pg_snapshot_xip(since)))
            ) AS committed
            WHERE CASE WHEN relation = 0 THEN NOT pg_visible_in_snapshot(scope::xid8, since) ELSE true END
            GROUP BY relation
        ) AS changed);
END
$pgfresh$, $pgfresh$
DECLARE
    covered oid[];
    analysed timestamptz;
BEGIN
    IF wanted IS NOT NULL THEN
        SELECT string_to_array(split_part(statement, '*', 2), ',') INTO covered
        FROM pg_prepared_statements WHERE name = 'pgfresh_tripwire';
        IF covered IS NULL OR EXISTS (SELECT unnest(wanted) EXCEPT SELECT unnest(covered)) THEN
            IF covered IS NOT NULL THEN
                DEALLOCATE pgfresh_tripwire;
            END IF;
            covered := ARRAY(SELECT unnest(wanted) UNION SELECT oid FROM pg_class WHERE oid = ANY (covered));
            EXECUTE concat(
                'PREPARE pgfresh_tripwire AS SELECT ''now''::timestamptz WHERE true OR ARRAY[',
                (SELECT string_agg(quote_literal(relation) || '::regclass', ',') FROM unnest(covered) relation),
                ']::regclass[] IS NULL /*', array_to_string(covered, ','), '*/');
        END IF;
    END IF;
    BEGIN
        EXECUTE 'EXECUTE pgfresh_tripwire' INTO analysed;
    EXCEPTION WHEN invalid_sql_statement_name THEN
        RETURN NULL;
    END;
    RETURN concat(pg_backend_pid(), ' ', extract(epoch FROM analysed));
END
$pgfresh$, $pgfresh$
BEGIN
    RETURN
-- The part of the fingerprint whose changes invalidate no relation's plans, and so pass the tripwire:
-- functions, types, and names that a new table could take or shadow.
concat(
    ARRAY(SELECT p.xmin FROM pg_catalog.pg_proc p WHERE p.oid = ANY (functions::oid[]) ORDER BY p.oid),
    ARRAY(SELECT e.xmin FROM pg_catalog.pg_enum e WHERE e.enumtypid = ANY (types::oid[]) ORDER BY e.oid),
    ARRAY(SELECT a.xmin FROM pg_catalog.pg_type t JOIN pg_catalog.pg_attribute a ON a.attrelid = t.typrelid
          WHERE t.oid = ANY (types::oid[]) AND a.attnum > 0 ORDER BY a.attrelid, a.attnum),
    ARRAY(SELECT concat(c.oid, ' ', c.xmin) FROM pg_catalog.pg_class c
          WHERE c.relname = ANY (names::name[]) AND c.relpersistence <> 't' ORDER BY c.oid));
END
$pgfresh$];
-- Creates what is missing of the log, and a watch's trigger function. What is sound is left alone, as another
-- role may own it. It follows the declarations of `storage`, `names`, `heads` and `sources`.
    statement text;
BEGIN
    -- Keeps an uninstall from removing the log before this transaction's triggers can be seen.
    PERFORM pg_catalog.pg_advisory_xact_lock_shared(1885824627, 0);
    IF (SELECT count(*) FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
        WHERE n.nspname = 'pgfresh_log' AND c.relname IN ('changes', 'marks', 'bell', 'secret')) < 4 THEN
        -- If two transactions create the same thing, the second waits for the first and then fails.
        BEGIN
            IF NOT EXISTS (SELECT FROM pg_catalog.pg_namespace WHERE nspname = 'pgfresh_log') THEN
                CREATE SCHEMA pgfresh_log;
            END IF;
            GRANT USAGE ON SCHEMA pgfresh_log TO PUBLIC;
            EXECUTE storage;
            -- Whoever can create or drop things in the schema can have the triggers run their code. So all
            -- of the log belongs to the schema's owner, and what default privileges gave away is taken back.
            FOR statement IN
                SELECT concat('ALTER TABLE ', c.oid::regclass, ' OWNER TO ', n.nspowner::regrole)
                FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
                WHERE n.nspname = 'pgfresh_log' AND c.relkind IN ('r', 'S') AND c.relowner <> n.nspowner
            LOOP
                EXECUTE statement;
            END LOOP;
            FOR statement IN
                SELECT concat('REVOKE CREATE ON SCHEMA pgfresh_log FROM ',
                              coalesce(nullif(a.grantee, 0)::regrole::text, 'PUBLIC'), ' CASCADE')
                FROM pg_catalog.pg_namespace n, pg_catalog.aclexplode(n.nspacl) a
                WHERE n.nspname = 'pgfresh_log' AND a.grantee <> n.nspowner AND a.privilege_type = 'CREATE'
                UNION
                SELECT concat('REVOKE ALL ON ', c.oid::regclass, ' FROM ',
                              coalesce(nullif(a.grantee, 0)::regrole::text, 'PUBLIC'))
                FROM pg_catalog.pg_class c, pg_catalog.aclexplode(c.relacl) a
                WHERE c.relnamespace = 'pgfresh_log'::regnamespace AND a.grantee <> c.relowner
            LOOP
                EXECUTE statement;
            END LOOP;
        EXCEPTION WHEN unique_violation OR duplicate_schema THEN
            NULL;
        END;
    END IF;

    FOR i IN 1 .. cardinality(names) LOOP
        CONTINUE WHEN EXISTS (
            SELECT FROM pg_catalog.pg_proc p JOIN pg_catalog.pg_namespace n ON n.oid = p.pronamespace
            WHERE n.nspname = 'pgfresh_log' AND p.proname = names[i]::name AND p.prosrc = sources[i]);
        BEGIN
            EXECUTE heads[i] || pg_catalog.quote_literal(sources[i]);
            -- Only readers' functions are open to all. Each belongs to the log's owner, whoever adds it.
            FOR statement IN
                WITH made AS (
                    SELECT p.oid::regprocedure AS name, p.proowner,
                           p.proname IN ('read_v1', 'tripwire_v1', 'residue_v1') AS open,
                           coalesce(p.proacl, pg_catalog.acldefault('f', p.proowner)) AS acl
                    FROM pg_catalog.pg_proc p
                    WHERE p.pronamespace = 'pgfresh_log'::regnamespace AND p.proname = names[i]::name)
                SELECT DISTINCT concat('REVOKE ALL ON FUNCTION ', name, ' FROM ',
                                       coalesce(nullif(a.grantee, 0)::regrole::text, 'PUBLIC'))
                FROM made, pg_catalog.aclexplode(acl) a WHERE NOT open AND a.grantee <> proowner
                UNION ALL
                SELECT concat('GRANT EXECUTE ON FUNCTION ', name, ' TO PUBLIC') FROM made WHERE open
                UNION ALL
                SELECT concat('ALTER FUNCTION ', name, ' OWNER TO ', n.nspowner::regrole)
                FROM made, pg_catalog.pg_namespace n WHERE n.nspname = 'pgfresh_log' AND n.nspowner <> proowner
            LOOP
                EXECUTE statement;
            END LOOP;
        EXCEPTION WHEN unique_violation THEN
            NULL;
        END;
    END LOOP;
END
$pgfresh1$;
