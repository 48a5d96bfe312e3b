"""Writes the number of a list's item."""

_ROMAN = list(
    zip(
        (1000, 900, 500, 400, 100, 90, 50, 40, 10, 9, 5, 4, 1),
        "m cm d cd c xc l xl x ix v iv i".split(),
        strict=True,
    )
)


def numeral(number: int, first: str) -> str:
    """`first` is how the list writes one: `a`, `A`, `i`, `I` or, for digits, anything else."""
    if first.lower() not in ("a", "i") or not 0 < number < 4000:
        return str(number)
    if first.lower() == "a":
        text = chr(ord("a") + (number - 1) % 26) * ((number - 1) // 26 + 1)
    else:
        text = ""
        for worth, letters in _ROMAN:
            times, number = divmod(number, worth)
            text += letters * times
    return text.upper() if first.isupper() else text
