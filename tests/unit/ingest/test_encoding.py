"""Text comes out as it was written, or the message says why not."""

import re

import pytest

from retrieval.ingest.document import Problem

FRENCH = "Le café ouvre à midi. L\u2019accès coûte 5 €, et il est réservé aux employés de la société."
CHINESE = "员工每年可以享受十五天带薪年假。请提前申请。"


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        *((FRENCH, name) for name in ("utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252")),
        *((CHINESE, name) for name in ("utf-8", "utf-16", "gb18030")),
        ("Informações sobre a avaliação dos funcionários da organização", "cp1252"),
        pytest.param("The build \x1b[31mfailed\x1b[0m.", "ascii", id="control characters"),
        pytest.param("The door is open.\n" * 5000 + "café", "cp1252", id="late accent"),
        pytest.param("The door is open.\n" * 20_000 + "café", "utf-8", id="accent past the sample"),
        pytest.param("a" + "é" * 150_000, "utf-8", id="sample ends within a letter"),
    ],
)
def test_detected(load, text, encoding):
    assert load("a.txt", text.encode(encoding))[0].text == text


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Çalışanlar her yıl ücretli izin hakkına sahiptir. Değişiklik için başvurun.", "cp1254"),
        ("Сотрудники получают отпуск каждый год.", "cp1251"),
        ("Pracownicy mają prawo do płatnego urlopu.", "cp1250"),
        ("従業員は毎年有給休暇を取得できます。", "shift_jis"),
        ("직원은 매년 유급 휴가를 받을 수 있습니다.", "euc_kr"),
        ("員工每年可以享受十五天帶薪年假。請提前申請。", "big5"),
    ],
)
def test_a_guess_comes_with_a_note_unless_the_encoding_is_named(found, text, encoding):
    note, document = found("a.txt", text.encode(encoding))
    assert document.text == text
    named = re.fullmatch(r"It was read as (.*), as in .*; if that is wrong, give --encoding.", note.message)[
        1
    ]
    assert text.encode(encoding).decode(named) == text
    assert found("a.txt", text.encode(encoding), encoding=encoding) == [document]


@pytest.mark.parametrize(
    ("title", "encoding"), [("Отпуск", "windows-1251"), ("Malmö", "iso-8859-1"), ("Śląsk", "iso-8859-2")]
)
def test_html_declares_its_own(load, title, encoding):
    [document] = load("a.html", f'<meta charset="{encoding}"><title>{title}</title>'.encode(encoding))
    assert document.title == title


def test_binary_content_is_refused(load):
    assert "binary" in load("a.txt", bytes(range(256)) * 4)[0].message


@pytest.mark.parametrize("line", ["{}", "Ask {} about it.", "Our office near {} opens at nine on weekdays."])
def test_a_line_with_one_accent_is_right_or_refused(load, line):
    for word in "café naïve Malmö Bogotá São Søren señor piñata façade £5 €20 20°C ½ 5µg".split():
        text = line.format(word)
        [item] = load("a.txt", text.encode("cp1252"))
        assert "ambiguous" in item.message if isinstance(item, Problem) else item.text == text
        assert load("a.txt", text.encode("cp1252"), encoding="cp1252")[0].text == text


def test_a_byte_of_another_encoding_past_the_sample_is_located(load):
    [problem] = load("a.txt", b"The door is open.\n" * 20_000 + "płatny".encode("cp1250"))
    assert (problem.line, "--encoding" in problem.message) == (20_001, True)


def test_a_damaged_byte_is_refused_and_is_located_once_the_encoding_is_named(found):
    damaged = FRENCH.encode() + b"\n\nbad \xff"
    assert "not valid UTF-8" in found("a.md", damaged)[0].message
    (problem,) = found("a.md", damaged, encoding="utf-8")
    assert (problem.line, problem.key) == (3, "a.md")


def test_a_byte_order_mark_overrules_the_named_encoding(found):
    assert [item.text for item in found("a.txt", FRENCH.encode("utf-16"), encoding="cp1251")] == [FRENCH]
