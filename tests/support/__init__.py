"""Servers, proxies and waits that the tests share."""
