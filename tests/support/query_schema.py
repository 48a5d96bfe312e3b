"""The tables, views, policies and functions that generated queries read.

Every relation has the columns id, a, b and s. Create them as a role that is no superuser.
"""

TABLES = ("orders", "lines", "events", "notes", "secrets", "members", "rates", "fees", "limits")
PARENTS = {"early_events": "events", "later_events": "events", "old_notes": "notes"}
DECLARED = {"fee": ["fees"]}
"""The functions to declare pure, with their tables."""
TENANT = "app.tenant"
"""The setting that the policy on `secrets` reads."""

_COLUMNS = """id int, a int, b bigint, s text, v varchar(9), c char(3), n numeric, u uuid,
    folded text COLLATE folded, moment text DEFAULT 'now'"""
SCHEMA = [
    """DO $$ BEGIN
           CREATE COLLATION folded (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
       EXCEPTION WHEN feature_not_supported THEN  -- a server built without ICU
           CREATE COLLATION folded FROM "C";
       END $$""",
    *(f"CREATE TABLE {name} ({_COLUMNS})" for name in TABLES if name != "events"),
    f"CREATE TABLE events ({_COLUMNS}) PARTITION BY LIST (a)",
    "CREATE TABLE early_events PARTITION OF events FOR VALUES IN (0, 1)",
    "CREATE TABLE later_events PARTITION OF events DEFAULT",
    "CREATE TABLE old_notes () INHERITS (notes)",
    "ALTER TABLE secrets ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY",
    f"""CREATE POLICY seeing ON secrets FOR SELECT
        USING (a = (SELECT mod(sum(a + id), 4) FROM members) OR s = current_setting('{TENANT}', true))""",
    "CREATE POLICY adding ON secrets FOR INSERT WITH CHECK (true)",
    "CREATE POLICY changing ON secrets FOR UPDATE USING (true)",
    "CREATE POLICY removing ON secrets FOR DELETE USING (true)",
    "CREATE VIEW open_orders AS SELECT id, a, b, s FROM orders WHERE a = 1",
    "CREATE VIEW totals AS SELECT max(id) AS id, a, count(*) AS b, min(s) AS s FROM lines GROUP BY a",
    "CREATE VIEW first_notes AS SELECT id, a, b, s FROM notes ORDER BY 1, 2, 3, 4 LIMIT 3",
    "CREATE VIEW paired AS SELECT o.id, t.a, t.b, o.s FROM open_orders o LEFT JOIN totals t ON t.a = o.id",
    "CREATE VIEW known_rates AS SELECT a FROM rates WHERE b IS DISTINCT FROM 0",
    """CREATE FUNCTION rate(k int) RETURNS bigint LANGUAGE sql STABLE
       RETURN (SELECT count(*) FROM known_rates WHERE a IS DISTINCT FROM k)""",
    """CREATE FUNCTION add_rate(total bigint, k int) RETURNS bigint LANGUAGE sql STABLE
       RETURN total + rate(k)""",
    "CREATE OPERATOR ## (RIGHTARG = int, FUNCTION = rate)",
    "CREATE AGGREGATE total_rate(int) (SFUNC = add_rate, STYPE = bigint, INITCOND = 0)",
    """CREATE FUNCTION fee(k int) RETURNS bigint LANGUAGE plpgsql STABLE
       AS 'BEGIN RETURN (SELECT count(*) FROM fees WHERE a IS DISTINCT FROM k); END'""",
    """CREATE FUNCTION undeclared(k int) RETURNS bigint LANGUAGE plpgsql IMMUTABLE
       AS 'BEGIN RETURN (SELECT count(*) FROM limits WHERE a IS DISTINCT FROM k); END'""",
    "CREATE FUNCTION by_default(k bigint DEFAULT rate(1)) RETURNS bigint LANGUAGE sql RETURN k",
]
