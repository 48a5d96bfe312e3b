"""The trigger as data, the statements that install it, and the catalog checks on it."""
