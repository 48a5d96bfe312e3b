"""A backend with a schema for each tenant, which sets the search_path as a cursor is made."""
