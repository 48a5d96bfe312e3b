"""Which links count, and where they lead."""

import pytest

from retrieval.ingest.document import Document
from retrieval.ingest.links import link_targets, resolve


def test_markdown_links():
    text = """
[a](a.md#top) [again](a.md) [b][ref] [[Wiki page#part|alias]] <a href="c.html?x=1">c</a> [d](<假期 d.md>)
[[1]](cited.md) [![badge](b.png)](e.md)

![image](i.md) ![[photo.png]] `[code](no.md) [[no]]` \\[[no]] [web](https://example.com/no.md)
[mail](mailto:a@example.com) [here](#part) <!-- <a href="no.md"> -->

```
[fenced](no.md)
```

[ref]: ../b%20b.md
"""
    expected = ["a.md", "../b b.md", "[[Wiki page]]", "c.html", "假期 d.md", "cited.md", "e.md"]
    assert link_targets(Document("k", "t", text)) == expected


def test_html_links_and_none_in_plain_text():
    text = '<A HREF="a.html">a</A><img src="i.html"><a name=x><a href="//example.com/">[b](b.md)'
    assert link_targets(Document("k", "t", text, format="html")) == ["a.html"]
    assert link_targets(Document("k", "t", text, format="text")) == []


@pytest.mark.parametrize(
    ("target", "key", "expected"),
    [
        ("pay.md", "hr/leave.md", "hr/pay.md"),
        ("../it/vpn.pdf", "hr/leave.md", "it/vpn.pdf"),
        ("/top.md", "hr/leave.md", "top.md"),
        ("pay", "hr/leave.md", "hr/pay.md"),
        ("../it/", "hr/leave.html", "it/index.html"),
        ("[[Release 1.2]]", "hr/leave.md", "hr/Release 1.2.md"),
        ("[[it/vpn]]", "hr/leave.md", "it/vpn.md"),
        ("[[faq-2]]", "faq-1", "faq-2"),
        ("./leave.md", "hr/leave.md", None),
        ("../../out.md", "hr/leave.md", None),
        ("x" * 600, "a.md", None),
    ],
)
def test_resolve(target, key, expected):
    assert resolve(target, key) == expected
