"""Damages small files of every format at random, and reads them."""

import json
import random
import re
import zipfile
from collections import Counter
from io import BytesIO

from db_triggers.errors import InputError
from retrieval.graph.teaching.files import read_examples, read_triples
from retrieval.ingest.chunking import ChunkSettings, chunk_document
from retrieval.ingest.document import Document
from retrieval.ingest.links import link_targets
from retrieval.ingest.readers import UnparsedDocument
from tests.support.documents import pdf, saved, slides, with_part, word, workbook

_ROWS = [["Land", "Rate", "Note"], ["Peru", "9", "accommo-"], ["Chad", "", "dation"], ["Mali", "7", "x"]]
_PAGE = (
    "<title>T</title><style>.a{display:none}</style><h1>H</h1><p class=a>x<img alt=y><a href=b.md>z</a>"
    "<table><caption>c</caption><thead><tr><th colspan=2>a<tbody><tr><td rowspan=2>1<td>2<tr><td>3</table>"
)
_MARKDOWN = "# H\n\n[a](b.md) [[c]] `d` <!-- e -->\n\n| a | b |\n|---|:-:|\n| 1 | 2 |\n\n```\nf\n```\n"
_RECORD = json.dumps({"id": 1, "title": "é", "text": "<p>a</p>", "attributes": {"b": [1.5, None]}})
_PIECES = [
    *"\"'`<>{}[]|,;\t\r\n\0#&\\:=-*é字\ufeff\u2028\xad\x1a ",
    *"---|+++|```|<!--|-->|</table>|<table>|<td colspan=0>|<h2>|<pre>".split("|"),
    *"&#0;|&#xd800;|\\ud800|1e999|-1|.. x::".split("|"),
    "9" * 30,
    "word " * 40,
]
_PART = re.compile(r"/(document|numbering|slide\d|sheet\d|sharedStrings)\.xml")


def samples():
    return {
        "a.md": f"---\ntitle: T\ntags: [a, 1]\n---\n{_MARKDOWN}{_PAGE}".encode(),
        "b.md": f'+++\ntitle = "T"\na.b = 2024-01-01\n+++\n{_MARKDOWN}'.encode(),
        "a.mdx": f'import A from "a"\n\n<A title="t" b={{{{c: 1}}}}>\n  {_MARKDOWN}</A>{{/* d */}}'.encode(),
        "a.html": _PAGE.encode(),
        "a.rst": b"H\n=\n\n:ref:`a <b>` *c*\n\n.. note:: d\n   :e: f\n\n   g\n\n"
        b"== ==\na  b\n== ==\n1  2\n== ==\n",
        "a.txt": "Le café\n\nouvre".encode("utf-16"),
        "a.csv": 'Title\nid,title,text\n1,é,"a\n""b"""\n2,c,d\n'.encode(),
        "a.tsv": b'subject\trelation\tobject\tid\ttext\na\tb\t"c\t1\td\ne\tf\tg\t2\th"\n',
        "a.json": f"[{_RECORD},\n{_RECORD}]".encode(),
        "a.jsonl": f"{_RECORD}\n{_RECORD}\n".encode(),
        "a.pdf": pdf(*[["\t".join(row) for row in _ROWS]] * 2, pageCompression=0),
        "a.docx": saved(word(("H", "Heading 1"), ("a", "List Number"), _ROWS)),
        "a.pptx": saved(slides(("H", "a"), ("I", _ROWS))),
        "a.xlsx": saved(workbook(A=[["T"], *_ROWS, [1.5, "=1"]], B=[["id", "text"], [1, "a"]])),
    }


def fuzz(reader, folder, name, sample, seeds):
    """Counts the outcomes by their types. An exception that would reach the user is raised."""
    outcomes = Counter()
    for seed in seeds:
        (path := folder / name).write_bytes(_damaged(sample, random.Random(seed)))
        try:
            outcomes.update(type(_outcome(item)).__name__ for item in reader.read(path))
            if name.endswith(("sv", "jsonl")):
                list(read_triples(path, None)), list(read_examples(path, None))
        except Exception as error:
            error.add_note(f"{name}, seed {seed}")
            raise
    return outcomes


def _outcome(item):
    item = item.parse() if isinstance(item, UnparsedDocument) else item
    if isinstance(item, Document):
        link_targets(item)
        try:
            chunks = chunk_document(item, ChunkSettings(max_characters=60))
        except InputError as error:
            return error
        for chunk in chunks:  # Postgres would refuse a lone surrogate or a NUL.
            assert b"\0" not in (chunk.heading + chunk.content).encode()
    return item


def _damaged(content, choose):
    if content.startswith(b"PK"):
        with zipfile.ZipFile(BytesIO(content)) as package:
            part = choose.choice(list(filter(_PART.search, package.namelist())))
        return with_part(content, part, lambda xml: _with_other_values(xml, choose))
    for _ in range(choose.randint(1, 6)):
        start = choose.randrange(len(content) + 1)
        end = start + choose.choice([0, 0, 1, 3, 20])
        piece = choose.choice(_PIECES).encode()
        new = choose.choice([piece, piece, piece * 9, b"", content[start:end] * 3, choose.randbytes(1)])
        content = content[:start] + new + content[end:]
    return content


def _with_other_values(xml, choose):
    """The XML stays well formed, or else no code of ours would see it."""

    def changed(match):
        if choose.random() > 0.05:
            return match[0]
        return b"" if match[0].startswith(b"<") else choose.choice([b"0", b"-1", b"99999", b"", b"x"])

    return re.sub(rb'<[^<>/]+/>|(?<=[a-z]=")\w*(?=")|(?<=>)[^<>]+(?=</)', changed, xml)
