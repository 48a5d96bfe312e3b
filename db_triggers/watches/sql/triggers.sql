-- Gives a table these triggers, and drops any other of ours that it does not have as a partition.
-- It follows the declarations of `watched`, `names` and `definitions`.
    suffix text;
    other text;
BEGIN
    -- A partitioned table's row triggers are copied to each table that is attached, which may have a watch
    -- of its own. So their names must differ, even from those of a table that once had this one's name.
    SELECT concat('_', pg_catalog.to_hex(pg_catalog.hashtext(relname))) INTO suffix
    FROM pg_catalog.pg_class WHERE oid = watched AND relkind = 'p';
    IF EXISTS (SELECT FROM pg_catalog.pg_trigger
               WHERE tgname = (names[1] || suffix)::name AND tgrelid <> watched AND tgparentid = 0) THEN
        suffix := concat('_', watched::oid);
    END IF;
    FOR i IN 1 .. pg_catalog.cardinality(names) LOOP
        names[i] := concat(names[i], CASE WHEN definitions[i] !~ '^AFTER TRUNCATE' THEN suffix END);
    END LOOP;
    -- Dropping takes the stronger lock. Asking for that second could deadlock with a reader about to write.
    FOR other IN
        SELECT tgname FROM pg_catalog.pg_trigger
        WHERE tgrelid = watched AND tgparentid = 0 AND tgname <> ALL (names)
          AND tgname ~ '^pgfresh_(insert|update|delete|truncate)(_[0-9a-f]+)?$'
    LOOP
        EXECUTE concat('DROP TRIGGER ', other, ' ON ', watched);
    END LOOP;
    FOR i IN 1 .. pg_catalog.cardinality(names) LOOP
        EXECUTE concat('CREATE OR REPLACE TRIGGER ', names[i], ' ', definitions[i]);
        -- Without ALWAYS, logical replication and session_replication_role = replica skip the trigger.
        EXECUTE concat('ALTER TABLE ', watched, ' ENABLE ALWAYS TRIGGER ', names[i]);
    END LOOP;
END
