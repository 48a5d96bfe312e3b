"""Keeps whole responses. It knows no web framework, and does no I/O of its own.

A page is the result of a cached function that learns its tables, with two things added. Its key is found by
watching what the request's code reads (`inputs`), and it is stored only once it has repeated (`proof`).
"""
