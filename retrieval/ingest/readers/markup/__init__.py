"""Readers of text with markup: HTML, Markdown, MDX and reStructuredText."""
