"""Each is applied and undone while the tables have watches."""
