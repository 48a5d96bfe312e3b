"""The readers of files: glued words in real PDFs, ten times the size, the caps, and a long fuzz run."""

import argparse
import json
import random
import re
import resource
import subprocess
import tempfile
import time
import zlib
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from benchmarks.common import Report
from retrieval import Document
from retrieval.ingest.chunking import chunk_document
from retrieval.ingest.links import link_targets
from retrieval.ingest.readers import FileReader, UnparsedDocument
from tests.support import fuzzing
from tests.support.documents import pdf, saved, slides, with_part, word, workbook

SCALE = 10
LINEAR = 1.5  # the most that the time for a unit of input may grow
_WORD = re.compile(r"[^\W\d_\u3000-\u9fff]+")  # Chinese and Japanese have no spaces to lose.


def read(reader: FileReader, path: Path) -> list[str]:
    """The text of each chunk, or the message of each problem."""
    texts = []
    for item in reader.read(path):
        result = item.parse() if isinstance(item, UnparsedDocument) else item
        if isinstance(result, Document):
            link_targets(result)
            texts += (f"{chunk.heading}\n{chunk.content}" for chunk in chunk_document(result))
        else:
            texts.append(result.message)
    return texts


def is_glued(text: str, known: set[str]) -> bool:
    """Whether the reference lacks the word, but has a series of words that spell it."""
    ends = [0]
    for end in range(1, len(text) + 1):
        if any(text[start:end] in known for start in ends):
            ends.append(end)
    return text not in known and ends[-1] == len(text)


def glued(report: Report, reader: FileReader, arguments: argparse.Namespace, _: Path) -> None:
    report.section("Letters in glued words, and pdftotext's distinct words that no chunk has")
    for path in arguments.pdfs:
        reference = subprocess.run(["pdftotext", path, "-"], capture_output=True, text=True, check=True)
        known = set(_WORD.findall(reference.stdout.casefold()))
        ours = Counter(_WORD.findall("\n".join(read(reader, path)).casefold()))
        letters = {text: len(text) * times for text, times in ours.items()}
        share = sum(count for text, count in letters.items() if is_glued(text, known)) / sum(letters.values())
        lacking = len(known - ours.keys()) / len(known)
        report.target(path.name, f"{share:.2%} glued, {lacking:.2%} lacking", "< 1% glued", met=share < 0.01)


def sentences(count: int) -> list[str]:
    choose = random.Random(0)
    return [" ".join(f"w{choose.randrange(5000)}x" for _ in range(10)) + "." for _ in range(count)]


def rows(count: int) -> list[list[str]]:
    return [["Name", "Rate", "Note"], *(text.split()[:3] for text in sentences(count))]


def each(template: str, start: str = "") -> Callable[[int], bytes]:
    return lambda n: (start + "".join(template.format(*pair) for pair in enumerate(sentences(n)))).encode()


def pages(count: int) -> bytes:
    lines = sentences(count * 40)
    return pdf(*(lines[start : start + 40] for start in range(0, len(lines), 40)))


# By file name: what makes a file of a number of units, and the usual number.
FILES: dict[str, tuple[Callable[[int], bytes], int]] = {
    "prose.txt": (each("{1} "), 10_000),
    "sections.md": (each("## Part {0}\n\n{1} [a](a{0}.md) <b>b</b>\n\n"), 500),
    "table.md": (each("| {0} | {1} |\n", "| a | b |\n|---|---|\n"), 2000),
    "components.mdx": (each('<Note title="{0}">\n  {1}\n</Note>\n\n'), 1000),
    "sections.rst": (each("Part {0}\n==========\n\n{1}\n\n.. note:: :ref:`a`\n\n"), 100),
    "sections.html": (each("<h2>Part {0}</h2><p>{1}"), 1000),
    "table.html": (each("<tr><td>{0}<td>{1}", "<table>"), 1000),
    "unclosed.html": (each("<h1>{0} "), 4000),
    "log.html": (each("<b>log</b> {0}<br>", "<pre>"), 4000),
    "records.csv": (each("{0},{1}\n", "id,text\n"), 1000),
    "records.jsonl": (each('{{"id": {0}, "text": "{1}"}}\n'), 1000),
    "records.json": (lambda n: json.dumps([{"id": i, "text": "x"} for i in range(n)]).encode(), 1000),
    "pages.pdf": (pages, 20),
    "prose.docx": (lambda n: saved(word(*sentences(n))), 500),
    "table.docx": (lambda n: saved(word(rows(n))), 200),
    "slides.pptx": (lambda n: saved(slides(*((text[:20], text) for text in sentences(n)))), 30),
    "table.xlsx": (lambda n: saved(workbook(A=rows(n))), 1000),
    "records.xlsx": (lambda n: saved(workbook(A=[["id", "text"], *enumerate(sentences(n))])), 1000),
}


def timed(reader: FileReader, path: Path) -> tuple[float, list[str]]:
    began = time.perf_counter()
    texts = read(reader, path)
    return time.perf_counter() - began, texts


def linear(report: Report, reader: FileReader, _: argparse.Namespace, folder: Path) -> None:
    report.section(f"Time for a unit of input at {SCALE} times the size; best of three, and of two")
    for name, (make, units) in FILES.items():
        path, seconds = folder / name, []
        for size, runs in ((units, 3), (units * SCALE, 2)):
            path.write_bytes(make(size))
            seconds.append(min(timed(reader, path)[0] for _ in range(runs)))
        growth = seconds[1] / seconds[0] / SCALE
        value = f"{growth:.2f}x ({units * SCALE:,} units in {seconds[1]:.2f} s)"
        report.target(name, value, f"<= {LINEAR}x", met=growth <= LINEAR)


def compressed_pdf(operators: bytes, megabytes: int) -> bytes:
    """One page, whose content is compressed twice and unpacks to that much."""
    packer, block = zlib.compressobj(1), operators * (10**6 // len(operators))
    stream = zlib.compress(b"".join(packer.compress(block) for _ in range(megabytes)) + packer.flush())
    return (
        b"%%PDF-1.4\n1 0 obj<</Type/Catalog/Pages 2 0 R>>endobj\n"
        b"2 0 obj<</Type/Pages/Kids[3 0 R]/Count 1>>endobj\n"
        b"3 0 obj<</Type/Page/Parent 2 0 R/MediaBox[0 0 600 800]/Contents 4 0 R>>endobj\n"
        b"4 0 obj<</Filter[/FlateDecode/FlateDecode]/Length %d>>stream\n%b\nendstream endobj\n"
        b"trailer<</Root 1 0 R>>\n%%%%EOF"
    ) % (len(stream), stream)


def caps(report: Report, reader: FileReader, _: argparse.Namespace, folder: Path) -> None:
    report.section("Bad files, each followed by a good one")
    text, sheet, part = saved(word("Text")), saved(workbook(A=[["Text"]])), "xl/worksheets/sheet1.xml"
    merged = b'</sheetData><mergeCells><mergeCell ref="A1:XFD1048576"/></mergeCells>'
    bad = {
        "encrypted.pdf": pdf(["Text"], encrypt="secret"),
        "cut.pdf": pages(20)[:5000],
        "spaces.pdf": compressed_pdf(b" ", 2000),
        "paths.pdf": compressed_pdf(b"0 0 m 9 9 l S ", 200),
        "cut.docx": text[:9000],
        "spaces.docx": with_part(text, "word/document.xml", lambda xml: xml + b" " * 300_000_000),
        "paragraphs.docx": with_part(
            text, "word/document.xml", lambda xml: xml.replace(b"<w:p>", b"<w:p/>" * 3_000_000 + b"<w:p>")
        ),
        "merged.xlsx": with_part(sheet, part, lambda xml: xml.replace(b"</sheetData>", merged)),
        "far.xlsx": with_part(sheet, part, lambda xml: xml.replace(b'r="1"', b'r="999999999"')),
    }
    (good := folder / "good.pdf").write_bytes(pdf(["Good"]))
    for name, content in bad.items():
        (folder / name).write_bytes(content)
        seconds, texts = timed(reader, folder / name)
        value = f"{len(content) // 1000:,} kB, {seconds:.1f} s: {' '.join(texts[0].split())[:60]}"
        report.target(name, value, "the next is read", met=read(reader, good) == ["\nGood"])
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    report.figure("peak of the reader processes that were ended", f"{peak / 1024:,.0f} MB")


def fuzz(report: Report, reader: FileReader, arguments: argparse.Namespace, folder: Path) -> None:
    report.section(f"{arguments.runs:,} damaged copies of each sample; an exception would end this run")
    for name, sample in fuzzing.samples().items():
        outcomes = fuzzing.fuzz(reader, folder, name, sample, range(arguments.runs))
        report.figure(name, ", ".join(f"{times:,} {kind}" for kind, times in outcomes.most_common()))


def main() -> int:
    parts = {part.__name__: part for part in (glued, linear, caps, fuzz)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pdfs", type=Path, nargs="*", help="to compare with what pdftotext reads")
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--runs", type=int, default=500, help="of the fuzzer, for each sample")
    arguments = parser.parse_args()
    report = Report("Readers")
    with FileReader() as reader, tempfile.TemporaryDirectory() as scratch:
        for name in [arguments.only] if arguments.only else parts:
            parts[name](report, reader, arguments, Path(scratch))
    return report.status


if __name__ == "__main__":
    raise SystemExit(main())
