"""A PDF gives the words that its pages show, and names the pages that it cannot read."""

from functools import partial

import pytest

from tests.support.documents import pdf, raw_pdf, scan, write

TOPICS = ["Salaries are paid monthly.", "Leave is booked ahead.", "Laptops are lent.", "Travel is by train."]


def text_of(chunks):
    return "\n".join(chunk.content for chunk in chunks)


def test_words_that_only_their_positions_separate(chunks_of):
    def typeset(canvas):
        write(canvas, [])
        canvas.addLiteral("BT 60 650 Td [(Sixteen)-330(weeks)-330(of)-330(lea)20(ve)] TJ ET")

    assert chunks_of("a.pdf", pdf(typeset)) == [("", "Sixteen weeks of leave", 1)]


@pytest.mark.parametrize(
    ("drawn", "expected"),
    [
        ("30 Tc [(142)3000(0)] TJ", "1 4 20"),
        ("30 Tc (YNY) Tj", "Y N Y"),
        ("3 Tc (REPORT 2026) Tj", "REPORT 2026"),
    ],
)
def test_cells_that_only_character_spacing_separates(load, drawn, expected):
    assert load("a.pdf", raw_pdf(f"/H 10 Tf {drawn}"))[0].text.split() == expected.split()


def test_bookmarks_become_headings_and_chunks_know_their_pages(chunks_of):
    def page(title, printed, level, canvas):
        canvas.bookmarkPage(title)
        canvas.addOutlineEntry(title, title, level)
        write(canvas, [printed, f"All about {title.lower()}."])

    sections = [("Pay", "1 Pay", 0), ("Bonus", "1.1 Bonus", 1), ("Leave", "2 Leave", 0)]
    assert chunks_of("a.pdf", pdf(*(partial(page, *section) for section in sections))) == [
        ("1 Pay", "All about pay.", 1),
        ("1 Pay > 1.1 Bonus", "All about bonus.", 2),
        ("2 Leave", "All about leave.", 3),
    ]


def test_without_bookmarks_large_type_makes_a_heading(chunks_of):
    def page(canvas):
        write(canvas, ["Pay"], top=680, size=18)
        write(canvas, TOPICS[:1])

    assert chunks_of("a.pdf", pdf(page)) == [("Pay", TOPICS[0], 1)]


@pytest.mark.parametrize(
    ("pages", "expected"),
    [
        ([["We pay for accommo-", "dation abroad."]], "accommodation"),
        ([["We pay for accommo-"], ["dation abroad."]], "accommodation"),
        ([["Send an e-mail, and then an e-", "mail again."]], "then an e-mail"),
        ([["It began with COVID-", "19 in spring."]], "COVID-19"),
        ([["A treaty that is Franco-", "German."]], "Franco-German"),
    ],
)
def test_a_hyphen_at_the_end_of_a_line(chunks_of, pages, expected):
    assert expected in text_of(chunks_of("a.pdf", pdf(*pages)))


def test_running_headers_and_footers_are_left_out(chunks_of):
    def page(number, canvas):
        write(canvas, ["Staff handbook"], top=770)
        write(canvas, [TOPICS[number]])
        write(canvas, [f"Page {number + 1} of 4"], top=30)

    chunks = chunks_of("a.pdf", pdf(*(partial(page, number) for number in range(4))))
    assert text_of(chunks).split("\n\n") == TOPICS


def test_scanned_pages_are_named_and_blank_ones_are_not(load):
    [document] = load("a.pdf", pdf(TOPICS, scan, scan, scan, [], scan))
    assert document.outline.omissions == ["No text could be read on pages 2-4, 6; run the PDF through OCR."]


def test_a_stamp_does_not_hide_a_scan(load):
    def stamped(canvas):
        scan(canvas)
        write(canvas, ["Received 3 May"])

    [omission] = load("a.pdf", pdf(TOPICS, stamped))[0].outline.omissions
    assert "page 2" in omission


def test_a_filled_form(chunks_of):
    def form(canvas):
        write(canvas, ["Claim"])
        canvas.acroForm.textfield(name="Amount", value="120 euros", x=60, y=500)

    assert "Amount: 120 euros" in text_of(chunks_of("a.pdf", pdf(form)))


@pytest.mark.parametrize(
    ("content", "cause"),
    [(pdf(scan), "OCR"), (pdf(TOPICS, encrypt="secret"), "password"), (pdf(TOPICS)[:200], "damaged")],
    ids=["scan", "encrypted", "cut"],
)
def test_refusals(load, content, cause):
    [problem] = load("a.pdf", content)
    assert (cause in problem.message, problem.key) == (True, "a.pdf")


def test_a_raised_number_does_not_become_part_of_its_word(chunks_of):
    def page(canvas):
        write(canvas, [])
        raised = "/F1 6 Tf 4 Ts ({}) Tj /F1 10 Tf 0 Ts".format
        canvas.addLiteral(
            f"BT 60 650 Td (In Australia) Tj {raised(1)} ( and) Tj ( 10) Tj {raised(6)} ( use IPv6) Tj ET"
        )

    assert text_of(chunks_of("a.pdf", pdf(page))) == "In Australia^1 and 10^6 use IPv6"


def test_a_table_keeps_empty_and_wrapped_cells_in_their_columns(chunks_of):
    lines = ["Plan\tSeats\tNotes", "Free\t\tnone", "Pro\t5\tbilled by", "\t\tthe month", "Team\t9\t-"]
    assert text_of(chunks_of("a.pdf", pdf(lines))).split("\n") == [
        *("Plan | Seats | Notes", "Free | | none", "Pro | 5 | billed by the month", "Team | 9 | -")
    ]


def test_a_caption_between_two_tables_joins_neither(chunks_of):
    caption = "Table 1: What each of the plans costs in a month"
    lines = ["Plan\tPrice", "Free\t0", "Pro\t5", caption, "Desk\tFloor", "Sales\t1", "Legal\t2"]
    assert text_of(chunks_of("a.pdf", pdf(lines))).split("\n\n") == [
        *("Plan | Price\nFree | 0\nPro | 5", caption, "Desk | Floor\nSales | 1\nLegal | 2")
    ]


@pytest.mark.parametrize("code", ["00", "01", "02", "0a", "32", "f0"])
def test_a_glyph_with_no_mapping_is_marked_and_reported(load, code):
    [document] = load("a.pdf", raw_pdf(f"/H 10 Tf (r is ) Tj /F 10 Tf <{code}> Tj /H 10 Tf (0.9393) Tj"))
    assert document.text == "r is \ufffd0.9393"
    assert "on page 1, so they are guessed, or marked \ufffd" in document.outline.omissions[0]


@pytest.mark.parametrize(
    ("first", "expected"),
    [
        pytest.param("/F 10 Tf 166 Tz", "\ufffd15", id="as wide as a sign"),
        pytest.param("/F 10 Tf", "215", id="as wide as a digit"),
        pytest.param("/H 10 Tf 166 Tz", "215", id="in the same font"),
    ],
)
def test_a_sign_that_its_font_calls_a_digit_is_marked_and_reported(load, first, expected):
    [document] = load("a.pdf", raw_pdf(f"{first} (2) Tj 100 Tz /H 10 Tf (15) Tj", {ord("2"): "2"}))
    assert (document.text, bool(document.outline.omissions)) == (expected, expected != "215")


def test_running_text_with_no_mapping_is_guessed_and_reported(load):
    [document] = load("a.pdf", raw_pdf("/F 10 Tf (Leave) Tj"))
    assert (document.text, len(document.outline.omissions)) == ("Leave", 1)


@pytest.mark.parametrize(
    ("font", "character", "expected"),
    [("SymbolMT", "\uf02d", "\u22125"), ("Helvetica", "\xad", "-5"), ("Other", "\uf02d", "\ufffd5")],
)
def test_a_minus_sign_under_another_name(chunks_of, font, character, expected):
    content = raw_pdf("/F 10 Tf <2122> Tj", {0x21: character, 0x22: "5"}, font)
    assert text_of(chunks_of("a.pdf", content)) == expected


@pytest.mark.parametrize(
    ("ligature", "drawn"),
    [
        ("\u0644\u0627", "<212223> Tj"),
        ("\ufefb", "<212223> Tj"),
        ("?", "<21> Tj /Span<</ActualText<feff06440627>>> BDC <22> Tj EMC <23> Tj"),
    ],
)
def test_a_ligature_in_right_to_left_text(load, ligature, drawn):
    content = raw_pdf(f"/F 10 Tf {drawn}", {0x21: "\u0645", 0x22: ligature, 0x23: "\u0633"})
    assert load("a.pdf", content)[0].text == "سلام"


def test_a_raised_sign_or_a_leading_mark_does_not_change_a_number(load):
    raised = "/H 6 Tf 4 Ts ({}) Tj /H 10 Tf 0 Ts".format
    content = raw_pdf(f"/H 10 Tf (Add 10) Tj {raised(-3)} ( to ) Tj {raised(1)} (5 of them) Tj")
    assert load("a.pdf", content)[0].text == "Add 10^-3 to ^1 5 of them"


def test_a_sideways_stamp_is_no_heading_and_breaks_no_sentence(chunks_of):
    def page(canvas):
        write(canvas, ["Salaries are paid monthly, on the last"])
        canvas.saveState()
        canvas.rotate(90)
        canvas.setFont("Helvetica", 20)
        canvas.drawString(300, -30, "Preprint of 3 May")
        canvas.restoreState()
        write(canvas, ["working day."], top=638)

    [chunk] = chunks_of("a.pdf", pdf(page))
    assert chunk == ("", "Salaries are paid monthly, on the last working day.\n\nPreprint of 3 May", 1)


def test_a_table_that_is_drawn_sideways(load):
    def page(canvas):
        canvas.rotate(90)
        write(canvas, ["Plan\tPrice", "Free\t0", "Pro\t5"], top=-200)

    assert load("a.pdf", pdf(page))[0].text == "Plan | Price\nFree | 0\nPro | 5"


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        *((title, "leave") for title in ("untitled", "Microsoft Word - v2", "Document1", "draft.indd", "-")),
        *((title, title) for title in ("Node.js", "Document retention", "1984")),
    ],
)
def test_a_placeholder_is_no_title(load, stored, expected):
    def page(canvas):
        canvas.setTitle(stored)
        write(canvas, TOPICS)

    assert load("leave.pdf", pdf(page))[0].title == expected


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (["\t2023\t2024", "East\t1\t2", "West\t3\t4"], "| 2023 | 2024\nEast | 1 | 2\nWest | 3 | 4"),
        (["Plan\tFee\tTax", "Free\t\t2", "Pro\t\t4"], "Plan | Fee | Tax\nFree | | 2\nPro | | 4"),
        (
            ["Plan\tFee\tTax", "Free\t1\t2", "\t7", "Pro\t3\t4"],
            "Plan | Fee | Tax\nFree | 1 | 2\n| 7\nPro | 3 | 4",
        ),
    ],
    ids=["empty corner", "empty column", "sparse row"],
)
def test_values_stand_under_their_names(load, lines, expected):
    assert load("a.pdf", pdf(lines))[0].text == expected


@pytest.mark.parametrize(
    "lines",
    [
        ["Plan\t\tTax", "Free\t1\t2", "Pro\t3\t4"],
        ["Plan\tPrice\t\tSeats", "\tnet\tgross", "Free\t1\t2\t3", "Pro\t4\t5\t6"],
        ["Plan\tThe price, before and after all of the taxes", "Free\t1\t2", "Pro\t3\t4"],
        ["Basic\t1.5\t2.5", "Free\t1\t2", "Pro\t3\t4"],
        ["Basic\tYes\tNo", "Free\tNo\tNo", "Pro\tYes\tYes"],
    ],
    ids=["empty name", "merged name", "name over two columns", "numbers first", "values first"],
)
def test_a_table_in_doubt_is_plain_lines(load, lines):
    expected = ["  ".join(filter(None, line.split("\t"))) for line in lines]
    assert load("a.pdf", pdf(lines))[0].text.split("\n") == expected


def test_a_table_goes_on_to_the_next_page_unless_another_starts_there(load):
    pages = ["Plan\tFee", "Free\t0", "Pro\t5"], ["Team\t9"], ["Desk\tFloor", "Sales\t1", "Legal\t2"]
    assert load("a.pdf", pdf(*pages))[0].text.split("\n\n") == [
        *("Plan | Fee\nFree | 0\nPro | 5\nTeam | 9", "Desk | Floor\nSales | 1\nLegal | 2")
    ]


def test_a_total_at_the_foot_of_each_page_is_no_page_number(load):
    def page(topic, total, canvas):
        write(canvas, [topic])
        write(canvas, [total], top=30)

    totals = ["120", "-120", "75", "$4"]
    [document] = load("a.pdf", pdf(*(partial(page, *pair) for pair in zip(TOPICS, totals, strict=True))))
    assert [block.text.split()[-1] for block in document.outline.blocks] == totals
