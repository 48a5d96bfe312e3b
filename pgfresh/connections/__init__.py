"""The application's own connections: what state their sessions are in, and whether they may use a cache.

Each library has one file, which is imported only when the application uses an object of that library.
"""
