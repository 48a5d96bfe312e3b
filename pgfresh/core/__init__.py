"""The store, keys, copies and single flight, the one lookup over them, and `@cached`."""
