-- Adding a partition copies its table's triggers, which takes the right to run their function.
-- It follows the declarations of `watched` and `trigger_function`.
    owner regrole;
BEGIN
    SELECT relowner INTO owner FROM pg_catalog.pg_class
    WHERE oid = watched AND relkind = 'p'
      AND NOT pg_catalog.has_function_privilege(relowner, trigger_function, 'EXECUTE');
    IF FOUND THEN
        EXECUTE concat('GRANT EXECUTE ON FUNCTION ', trigger_function, ' TO ', owner);
    END IF;
END
