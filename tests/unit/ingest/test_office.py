"""Word, PowerPoint and Excel files give what their programs show."""

import datetime
import io
import re
import zipfile

import pytest
import xlsxwriter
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
from tests.support.documents import saved, slides, with_part, word, workbook

RECORDS = [["id", "title", "text", "team"], [1, "Pay", "Monthly", "hr"], [2, "VPN", "Connect", None]]
RAISED = "<w:vertAlign w:val='superscript'/>"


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
        (run("10") + run("-", RAISED) + run("3", RAISED) + run(" g"), "10^-3 g"),
        (run("1", "<w:strike/>") + run("0", "<w:strike/>"), "~~10~~"),
        ("<w:r><w:sym w:font='Symbol' w:char='F02D'/></w:r>" + run("5"), "\u22125"),
        (run("5") + run("m", "<w:rFonts w:ascii='Symbol'/>") + run("g"), "5μg"),
        ("<w:r><w:fldChar><w:ffData><w:checkBox><w:checked/></w:checkBox></w:ffData></w:fldChar></w:r>", "☒"),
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
        (-datetime.timedelta(minutes=90), "[h]:mm", "-1:30:00"),
        (datetime.timedelta(seconds=9.58), "[s].00", "0:00:09.580"),
        (5, "[<1]0%;0", "5"),
        (12345678, "00.000.000", "12345678"),
        ("one_x000D_\ntwo", "General", "one\r\ntwo"),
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


def math(source):
    """The XML of an equation, from a shorthand in which `<d><e>"a"</e></d>` is `(a)`."""
    source = re.sub('"([^"]*)"', r"<r><t>\1</t></r>", source).replace(" val=", " m:val=")
    source = re.sub("<(/?)", r"<\1m:", source)
    return f"<m:oMath {nsdecls('m')}>{source}</m:oMath>"


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ('"2"<d><e>"a+b"</e></d>', "2(a+b)"),
        ("""<d><dPr><begChr val='['/><sepChr val=','/></dPr><e>"0"</e><e>"1"</e></d>""", "[0,1)"),
        ('<f><num>"a+b"</num><den>"2c"</den></f>', "(a+b)/(2c)"),
        ('"1"<f><num>"1"</num><den>"2"</den></f>', "1 (1/2)"),
        ('<sSup><e>"x"</e><sup>"n+1"</sup></sSup>"3"', "x^(n+1) 3"),
        ('"3"<sSup><e>"2"</e><sup>"n"</sup></sSup>', "3 2^n"),
        ('<rad><deg/><e>"b-4"</e></rad>"+"<rad><deg>"3"</deg><e>"8"</e></rad>', "√(b-4)+root(3, 8)"),
        (
            """<nary><naryPr><chr val='∑'/></naryPr><sub>"i=1"</sub><sup>"n"</sup><e>"i"</e></nary>""",
            "∑_(i=1)^n i",
        ),
        ('<func><fName>"cos"</fName><e><f><num>"2x"</num><den>"L"</den></f></e></func>', "cos((2x)/L)"),
        ('<d><e><m><mr><e>"1"</e><e>"2"</e></mr><mr><e>"3"</e><e>"4"</e></mr></m></e></d>', "(1, 2; 3, 4)"),
    ],
)
def test_an_equation_keeps_its_meaning(load, source, expected):
    document = word()
    document.element.body.insert(0, parse_xml(f"<w:p {nsdecls('w')}>{math(source)}</w:p>"))
    assert load("a.docx", saved(document))[0].text == expected


def test_neighbouring_equations_do_not_run_together(load):
    document, deck = word("So "), slides(("Sums", "So "))
    for paragraph in document.element.body[0], deck.slides[0].placeholders[1].element.find(".//{*}p"):
        paragraph.extend(parse_xml(math(source)) for source in ('"x=1"', '"2y=3"'))
    assert load("a.docx", saved(document))[0].text == "So x=1 2y=3"
    assert load("a.pptx", saved(deck))[0].text == "Sums\n\nSo x=1 2y=3"


def test_a_symbol_of_an_unknown_font_is_marked_and_reported(load):
    document = word("5")
    document.element.body[0].insert(
        0, parse_xml(f"<w:r {nsdecls('w')}><w:sym w:font='Pi' w:char='F032'/></w:r>")
    )
    [read] = load("a.docx", saved(document))
    assert (read.text, "marked \ufffd" in read.outline.omissions[0]) == ("\ufffd5", True)


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("a.docx", lambda: word(("Pay", "Heading 1"), "Monthly")),
        ("a.pptx", lambda: slides(("Pay", "Monthly"))),
        ("a.xlsx", lambda: workbook(Faq=RECORDS)),
    ],
)
def test_strict_open_xml(load, name, make):
    strict = usual = saved(make())
    namespace = re.compile(rb"schemas.openxmlformats.org/(\w+ml|officeDocument)/2006")
    with zipfile.ZipFile(io.BytesIO(usual)) as archive:
        for part in archive.namelist():
            strict = with_part(strict, part, lambda xml: namespace.sub(rb"purl.oclc.org/ooxml/\1", xml))
    assert load(name, strict) == load(name, usual)
    assert "Monthly" in load(name, strict)[0].text


@pytest.mark.parametrize(
    "boxes",
    [
        [
            ("Pros", 0, 2, 4, 1),
            ("It is quick", 0, 3, 4, 3),
            ("Cons", 5, 2, 4, 1),
            ("It is costly", 5, 3, 4, 3),
        ],
        [
            ("Both plans compared", 0, 1, 9, 1),
            *[
                ("Pros", 0, 2.1, 4, 1),
                ("It is quick", 0, 3, 4, 1),
                ("Cons", 5, 2, 4, 1),
                ("Too dear", 5, 3, 4, 1),
            ],
            ("Choose by May", 0, 6, 9, 1),
        ],
        [
            ("Fee", 0, 2, 2, 1),
            ("Five a month", 3, 1.9, 6, 1),
            ("Seats", 0, 4, 2, 1),
            ("Up to nine", 3, 4, 6, 1),
        ],
    ],
    ids=["columns", "columns between two banners", "labels beside their values"],
)
def test_a_slides_boxes_are_read_as_a_person_does(load, boxes):
    deck = slides(("Plans", ""))
    for text, *frame in reversed(boxes):
        deck.slides[0].shapes.add_textbox(*(int(side * 10**6) for side in frame)).text = text
    assert load("a.pptx", saved(deck))[0].text.split("\n\n")[1:] == [text for text, *_ in boxes]


def test_a_slides_exponents_equations_and_chart_values(load):
    deck = slides(("Sizes", "10"))
    paragraph = deck.slides[0].placeholders[1].element.find(".//{*}p")
    paragraph.append(parse_xml(f"<a:r {nsdecls('a')}><a:rPr baseline='30000'/><a:t>6 </a:t></a:r>"))
    paragraph.append(parse_xml(math('"2"<d><e>"a+b"</e></d>')))
    data = CategoryChartData(number_format="0%")
    data.categories = [datetime.date(2025, 3, 1)]
    data.add_series("Share", [0.25])
    deck.slides[0].shapes.add_chart(XL_CHART_TYPE.LINE, 0, 10**7, 10**7, 10**6, data)
    assert load("a.pptx", saved(deck))[0].text == "Sizes\n\n10^6 2(a+b)\n\n| Share\n2025-03-01 | 25%"


def test_the_zero_that_stands_for_an_uncalculated_formula_is_no_value(load):
    with xlsxwriter.Workbook(output := io.BytesIO()) as book:
        sheet = book.add_worksheet("Costs")
        for number, row in enumerate([["Item", "Cost"], ["Desk", 0], ["Total", "=B2+5"], ["Tax"], ["Fee"]]):
            sheet.write_row(number, 0, row)
        sheet.write_array_formula("B4:B5", "{=B2:B3}")
        sheet.write("A6", "Known")
        sheet.write_formula("B6", "=B2+7", None, 7)
        sheet.write_rich_string("A7", "10", book.add_format({"font_script": 1}), "3")
    [document] = load("a.xlsx", output.getvalue())
    assert document.text.endswith("Desk | 0\nTotal\nTax\nFee\nKnown | 7\n10^3")
    assert "rows 3-4 of 'Costs' were never calculated" in document.outline.omissions[0]

    as_excel_saves = with_part(
        output.getvalue(), "xl/workbook.xml", lambda x: x.replace(b"fullCalcOnLoad", b"forceFullCalc")
    )
    [document] = load("a.xlsx", as_excel_saves)
    assert ("Total | 0" in document.text, document.outline.omissions) == (True, [])
