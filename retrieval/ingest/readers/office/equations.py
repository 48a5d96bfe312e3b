"""Writes an equation of Word or PowerPoint on one line, with the brackets that its layout implies."""

from itertools import pairwise
from xml.etree.ElementTree import Element

from retrieval.ingest.readers.notation import bracketed, grouped

MATH = "{http://schemas.openxmlformats.org/officeDocument/2006/math}"

_UNSEEN = ("del", "moveFrom")
_OFF = ("0", "false", "off")


def equation_among(equation: Element, parent: Element) -> str:
    """An `oMath` element, kept apart from one that follows it: x=1 and 2y=3 are not x=12y=3."""
    text = equation_text(equation)
    if _name(parent) == "oMathPara":
        return f"{text}\n"
    return text + " " * any(a is equation and b.tag == a.tag for a, b in pairwise(parent))


def equation_text(element: Element) -> str:
    """Of an `oMath` element, or of any part of one."""
    name = _name(element)

    def part(child: str) -> str:
        found = element.find(MATH + child)
        return "" if found is None or setting(f"{child}Hide", "off") not in _OFF else equation_text(found)

    def parts(child: str) -> list[str]:
        return [equation_text(found) for found in element.iterfind(MATH + child)]

    def setting(key: str, default: str) -> str:
        found = element.find(f"{MATH}{name}Pr/{MATH}{key}")
        return default if found is None else found.get(f"{MATH}val", "on" if default in ("on", "off") else "")

    def scripts() -> str:
        return _marked("_", part("sub")) + _marked("^", part("sup"))

    match name:
        case "t":
            return element.text or ""
        case "d":
            return setting("begChr", "(") + setting("sepChr", "|").join(parts("e")) + setting("endChr", ")")
        case "f" if setting("type", "bar") == "noBar":
            return f"{part('num')}; {part('den')}"
        case "f":
            return f"{grouped(part('num'))}/{grouped(part('den'))}"
        case "sSub" | "sSup" | "sSubSup":
            return _base(part("e")) + scripts()
        case "sPre":
            return f"{scripts()} {part('e')}"
        case "rad":
            degree, radicand = part("deg"), part("e")
            return f"root({degree}, {radicand})" if degree else f"√{grouped(radicand)}"
        case "nary":
            return f"{setting('chr', '∫')}{scripts()} {part('e')}"
        case "func":
            return part("fName") + bracketed(part("e"))
        case "limLow" | "limUpp":
            return _base(part("e")) + _marked("_" if name == "limLow" else "^", part("lim"))
        case "acc" | "bar":
            return grouped(part("e")) + setting("chr", "\u0302" if name == "acc" else "\u0305")
        case "groupChr":
            return grouped(part("e"))
        case "m":
            return "; ".join(parts("mr"))
        case "mr" | "eqArr":
            return (", " if name == "mr" else "; ").join(parts("e"))
        case "phant" if setting("show", "on") in _OFF:
            return ""
    return _in_a_row(element)


def _in_a_row(parent: Element) -> str:
    """Neighbours must not run together: one and a half is not 11/2, nor is x squared times 3 x^23."""
    shown = (child for child in parent if not _name(child).endswith("Pr") and _name(child) not in _UNSEEN)
    items = [(_name(child), text) for child in shown if (text := equation_text(child))]
    line = ""
    for (name, text), (_, following) in zip(items, [*items[1:], ("", "")], strict=False):
        runs_on = following[:1].isalnum() or following[:1] in ("(", "√")
        if name == "f" and (
            runs_on or following[:1] == "!" or line[-1:].isalnum() or line[-1:] in ("/", ")")
        ):
            line += " " * line[-1:].isdigit() + f"({text})"
        else:
            is_laid_out = name not in ("r", "t", "d", "ins")
            joins = (name == "func" and line[-1:].isalnum()) or (line[-1:].isdigit() and text[0].isdigit())
            line += " " * (is_laid_out and joins)
            line += text + " " * (is_laid_out and runs_on)
    return line


def _base(text: str) -> str:
    return text if text.isalnum() else grouped(text)


def _marked(mark: str, text: str) -> str:
    return mark + grouped(text) if text else ""


def _name(element: Element) -> str:
    return str(element.tag).rpartition("}")[2]
