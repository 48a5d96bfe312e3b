"""Cache the statements that an application already runs, with no list of tables."""
