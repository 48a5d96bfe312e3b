"""Text comes out as it was written, or the message says why not."""

import pytest

FRENCH = "Le café ouvre à midi. L\u2019accès coûte 5 €."
CHINESE = "员工每年可以享受十五天带薪年假。请提前申请。"


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        *((FRENCH, name) for name in ("utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252")),
        *((CHINESE, name) for name in ("utf-8", "utf-16", "gb18030")),
        ("Informações sobre a avaliação", "cp1252"),
        ("Größe und Maße für Übergänge", "cp1252"),
        ("Ask the office in 北京 about it.", "gb18030"),
        pytest.param("plain\n" * 50_000 + "café", "cp1252", id="late accent"),
    ],
)
def test_detected(load, text, encoding):
    assert load("a.txt", text.encode(encoding))[0].text == text


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Сотрудники получают отпуск каждый год.", "cp1251"),
        ("Pracownicy mają prawo do płatnego urlopu.", "cp1250"),
        ("従業員は毎年有給休暇を取得できます。", "shift_jis"),
        ("직원은 매년 유급 휴가를 받을 수 있습니다.", "euc_kr"),
        ("員工每年可以享受十五天帶薪年假。請提前申請。", "big5"),
    ],
)
def test_other_encodings_must_be_named(load, text, encoding):
    assert "--encoding" in load("a.txt", text.encode(encoding))[0].message
    assert load("a.txt", text.encode(encoding), encoding=encoding)[0].text == text


def test_html_declares_its_own(load):
    assert (
        load("a.html", '<meta charset="windows-1251"><title>Отпуск</title>'.encode("cp1251"))[0].title
        == "Отпуск"
    )


def test_binary_content_is_refused(load):
    assert "binary" in load("a.txt", bytes(range(256)) * 4)[0].message


def test_a_damaged_byte_is_located(load):
    (problem,) = load("a.md", CHINESE.encode() + b"\n\nbad \xff")
    assert (problem.line, problem.key) == (3, "a.md")
