"""Word, PowerPoint and Excel files give what their programs show."""

import datetime

import pytest
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls
from openpyxl.comments import Comment
from pptx.chart.data import CategoryChartData
from pptx.enum.chart import XL_CHART_TYPE
from pptx.opc.constants import CONTENT_TYPE, RELATIONSHIP_TYPE
from pptx.opc.package import Part
from pptx.opc.packuri import PackURI

from retrieval.ingest.chunking import chunk_document
from retrieval.ingest.readers.office.cells import shown
from tests.support.documents import saved, slides, word, workbook

RECORDS = [["id", "title", "text", "team"], [1, "Pay", "Monthly", "hr"], [2, "VPN", "Connect", None]]


def run(text, settings=""):
    return f"<w:r><w:rPr>{settings}</w:rPr><w:t xml:space='preserve'>{text}</w:t></w:r>"


def test_word_headings_title_and_numbers(load):
    parts = [("Handbook", "Title"), ("Pay", "Heading 1"), ("Bonus", "Heading 2")]
    [document] = load("a.docx", saved(word(*parts, ("Ask", "List Number"), ("Wait", "List Number"))))
    assert document.title == "Handbook"
    assert chunk_document(document) == [("Pay > Bonus", "1. Ask\n\n2. Wait", None)]


@pytest.mark.parametrize(
    ("xml", "expected"),
    [
        (f"<w:del>{run('ten')}</w:del><w:ins>{run('twelve')}</w:ins>", "twelve"),
        (run("seen") + run("unseen", "<w:vanish/>"), "seen"),
        (run("ten", "<w:strike/>"), "~~ten~~"),
        (f"<w:sdt><w:sdtContent>{run('chosen')}</w:sdtContent></w:sdt>", "chosen"),
        (f"<w:r><w:pict><w:txbxContent><w:p>{run('boxed')}</w:p></w:txbxContent></w:pict></w:r>", "boxed"),
    ],
)
def test_word_text_outside_plain_runs(chunks_of, xml, expected):
    document = word()
    document.element.body.insert(0, parse_xml(f"<w:p {nsdecls('w')}>{xml}</w:p>"))
    assert chunks_of("a.docx", saved(document))[0].content == expected


def test_word_merged_cells(chunks_of):
    document = word([["Team", "Name"], ["Sales", "Al"], ["", "Bo"]])
    document.tables[0].cell(1, 0).merge(document.tables[0].cell(2, 0))
    assert chunks_of("a.docx", saved(document))[0].content == "Team | Name\nSales | Al\nSales | Bo"


def test_slides_with_notes_a_chart_and_a_hidden_one(load):
    deck = slides(("Plan", "Grow"), ("Secret", "Shrink"), ("Sales", ""))
    deck.slides[0].notes_slide.notes_text_frame.text = "Say why"
    deck.slides[1].element.set("show", "0")
    data = CategoryChartData()
    data.categories = ["East", "West"]
    data.add_series("Units", [3, 4.5])
    deck.slides[2].shapes.add_chart(XL_CHART_TYPE.PIE, 0, 0, 10**6, 10**6, data)
    [document] = load("a.pptx", saved(deck))
    assert document.title == "Plan"
    assert chunk_document(document) == [
        ("", "Grow\n\nSay why", 1),
        ("Sales", "| Units\nEast | 3\nWest | 4.5", 3),
    ]
    assert document.outline.omissions == ["It hides slide 2, so nothing there was read."]


@pytest.mark.parametrize(
    "rows",
    [
        RECORDS,
        [["Exported on Monday"], [], *RECORDS],
        [[None, *row] for row in RECORDS],
        [[" ID", "Title ", "TEXT", "Team"], RECORDS[1], [], RECORDS[0], [2.0, " VPN", "Connect "]],
    ],
)
def test_a_sheet_of_records_gives_what_its_csv_does(load, rows):
    expected = load("a.csv", "id,title,text,team\n1,Pay,Monthly,hr\n2,VPN,Connect,\n")
    assert load("a.xlsx", saved(workbook(Faq=rows))) == expected


def test_a_workbook_of_records_and_tables(load):
    book = workbook(
        Faq=[*RECORDS, [None, "No key", "x"]], Rates=[["Rates 2025"], ["Land", "Rate"], ["Peru", 9]]
    )
    tables, first, second, problem = load("a.xlsx", saved(book))
    assert chunk_document(tables) == [("Rates", "Rates 2025\nLand | Rate\nPeru | 9", None)]
    assert (first.key, second.key) == ("1", "2")
    assert "a.xlsx[Faq]:4: " in str(problem)


def test_remarks_above_a_table_and_a_summary_beside_it(chunks_of):
    rows = [
        ["Made by:", "Al"],
        ["Land", "City", "Rate"],
        ["Peru", "Lima", 9, None, "Lands", "Sum"],
        ["Chad", "Sarh", 7, None, 2, 16],
        *[["Mali", "Gao", 0]] * 2,
    ]
    [chunk] = chunks_of("a.xlsx", saved(workbook(Rates=rows)))
    table, summary = chunk.content.split("\n\n")
    assert table.startswith("Made by: Al\nLand | City | Rate\nPeru | Lima | 9\n")
    assert summary == "Lands | Sum\n2 | 16"


def test_what_a_workbook_hides_or_has_not_computed_is_named(load):
    book = workbook(Rates=[["Land", "Rate"], ["Peru", "=1+1"], ["Secret", 3]], Old=[["Secret"]])
    book["Rates"].row_dimensions[3].hidden = True
    book["Old"].sheet_state = "hidden"
    [document] = load("a.xlsx", saved(book))
    assert "Secret" not in document.text
    formulas, rows, sheet = document.outline.omissions
    assert ("row 2 of 'Rates'" in formulas, "hidden rows" in rows, "'Old'" in sheet) == (True, True, True)


@pytest.mark.parametrize(
    ("value", "number_format", "expected"),
    [
        (0.1 + 0.2, "General", "0.3"),
        (0.125, "0.0%", "12.5%"),
        (1234.5, '#,##0.00 "€"', "1234.50 €"),
        (-3, "[$$-409]0.00", "-$3.00"),
        (42, "00000", "00042"),
        (21341234, r"00000\-0000", "02134-1234"),
        (2.5, r'General\ "kg"', "2.5 kg"),
        (datetime.date(2025, 3, 1), "d/m/yy", "2025-03-01"),
        (datetime.timedelta(hours=26), "[h]:mm", "26:00:00"),
        (True, "General", "TRUE"),
    ],
)
def test_a_value_is_written_as_its_cell_shows_it(value, number_format, expected):
    assert shown(value, number_format) == expected


def test_a_slides_lists_keep_their_numbers(chunks_of):
    deck = slides(("Steps", "Ask\nBy mail\nWait\nThen\nGo"))
    kinds = ["arabicPeriod", "alphaLcParenR", "arabicPeriod", None, "arabicPeriod"]
    for paragraph, kind in zip(deck.slides[0].placeholders[1].element.iter("{*}p"), kinds, strict=True):
        if kind:
            level = int(kind.startswith("alpha"))
            paragraph.insert(
                0, parse_xml(f"<a:pPr {nsdecls('a')} lvl='{level}'><a:buAutoNum type='{kind}'/></a:pPr>")
            )
    assert chunks_of("a.pptx", saved(deck))[0].content == "1. Ask\na. By mail\n2. Wait\nThen\n1. Go"


def test_comments_on_cells_and_slides_are_named(load):
    book = workbook(Rates=[["Land", "Rate"], ["Peru", 3]])
    book["Rates"]["B2"].comment = Comment("Until June", "")
    assert "comments or form controls of 'Rates'" in load("a.xlsx", saved(book))[0].outline.omissions[0]
    deck = slides(("Plan", "Grow"))
    comments = Part(
        PackURI("/ppt/comments/comment1.xml"), CONTENT_TYPE.PML_COMMENTS, deck.part.package, b"<a/>"
    )
    deck.slides[0].part.relate_to(comments, RELATIONSHIP_TYPE.COMMENTS)
    assert load("a.pptx", saved(deck))[0].outline.omissions == ["Comments on slide 1 were not read."]
