"""A PDF gives the words that its pages show, and names the pages that it cannot read."""

from functools import partial

import pytest

from tests.support.documents import pdf, scan, write

TOPICS = ["Salaries are paid monthly.", "Leave is booked ahead.", "Laptops are lent.", "Travel is by train."]


def text_of(chunks):
    return "\n".join(chunk.content for chunk in chunks)


def test_words_that_only_their_positions_separate(chunks_of):
    def typeset(canvas):
        write(canvas, [])
        canvas.addLiteral("BT 60 650 Td [(Sixteen)-330(weeks)-330(of)-330(lea)20(ve)] TJ ET")

    assert chunks_of("a.pdf", pdf(typeset)) == [("", "Sixteen weeks of leave", 1)]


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
