"""Makes small PDF, Word, PowerPoint and Excel files."""

import io
import zipfile

import docx
import openpyxl
import pptx
from PIL import Image
from reportlab.lib.utils import ImageReader
from reportlab.pdfgen.canvas import Canvas


def saved(document):
    document.save(output := io.BytesIO())
    return output.getvalue()


def pdf(*pages, **options):
    """A page is its lines, or a function that draws on the canvas. A line's tabs separate its columns."""
    canvas = Canvas(output := io.BytesIO(), pagesize=(600, 800), invariant=True, **options)
    canvas.setTitle("")
    for page in pages:
        page(canvas) if callable(page) else write(canvas, page)
        canvas.showPage()
    canvas.save()
    return output.getvalue()


def raw_pdf(content, letters=None, font="Own"):
    """One page of these operators. The font `H` is Helvetica, and `F` names only the glyphs in `letters`."""
    letters = letters or {}
    pairs = "".join(f"<{code:02x}><{text.encode('utf-16-be').hex()}>" for code, text in letters.items())
    objects = [
        "<</Type/Catalog/Pages 2 0 R>>",
        "<</Type/Pages/Kids[3 0 R]/Count 1>>",
        "<</Type/Page/Parent 2 0 R/MediaBox[0 0 600 800]/Contents 4 0 R"
        "/Resources<</Font<</F 5 0 R/H 7 0 R>>>>>>",
        f"<<>>stream\nBT 60 650 Td {content} ET\nendstream",
        f"<</Type/Font/Subtype/Type3/BaseFont/{font}/FontBBox[0 0 500 700]/FontMatrix[.001 0 0 .001 0 0]"
        f"/CharProcs<</bar1 8 0 R>>/Encoding<</Differences[0{'/bar1' * 256}]>>/ToUnicode 6 0 R"
        f"/FirstChar 0/LastChar 255/Widths[{'500 ' * 256}]>>",
        f"<<>>stream\n{len(letters)} beginbfchar {pairs} endbfchar\nendstream",
        "<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>",
        "<<>>stream\n500 0 0 0 500 700 d1 0 300 500 50 re f\nendstream",
    ]
    body = "".join(f"{number} 0 obj{text}\nendobj\n" for number, text in enumerate(objects, 1))
    return f"%PDF-1.4\n{body}trailer<</Root 1 0 R>>\n%%EOF".encode()


def write(canvas, lines, top=650, size=10):
    canvas.setFont("Helvetica", size)
    for row, line in enumerate(lines):
        for column, cell in enumerate(line.split("\t")):
            canvas.drawString(60 + 150 * column, top - 1.2 * size * row, cell)


def scan(canvas):
    canvas.drawImage(ImageReader(Image.new("L", (8, 8), 200)), 0, 0, 600, 800)


def word(*parts):
    """A part is a paragraph, a paragraph and its style, or a table as a list of rows."""
    document = docx.Document()
    for part in parts:
        if isinstance(part, list):
            table = document.add_table(0, len(part[0]))
            for row in part:
                for cell, text in zip(table.add_row().cells, row, strict=True):
                    cell.text = text
        else:
            document.add_paragraph(*([part] if isinstance(part, str) else part))
    return document


def slides(*pages):
    """A page is a title, with a text or with a table as a list of rows."""
    deck = pptx.Presentation()
    for title, body in pages:
        slide = deck.slides.add_slide(deck.slide_layouts[1])
        slide.shapes.title.text = title
        if isinstance(body, str):
            slide.placeholders[1].text = body
            continue
        table = slide.shapes.add_table(len(body), len(body[0]), 0, 10**6, 10**6, 10**6).table
        for row, texts in zip(table.rows, body, strict=True):
            for cell, text in zip(row.cells, texts, strict=True):
                cell.text = text
    return deck


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    return book


def with_part(package, name, change):
    """An office file, with one part's bytes passed through `change`."""
    output = io.BytesIO()
    with (
        zipfile.ZipFile(io.BytesIO(package)) as old,
        zipfile.ZipFile(output, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as new,
    ):
        for part in old.namelist():
            new.writestr(part, change(old.read(part)) if part == name else old.read(part))
    return output.getvalue()
