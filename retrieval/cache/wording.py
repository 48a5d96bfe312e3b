"""Tells whether two texts that a model finds alike may still ask for different things. No I/O.

Embeddings barely notice a changed number, a negation, an opposite or a swap of roles. These checks
do, in English and Chinese; numbers, names and order are checked in any language.
"""

import re
import unicodedata
from functools import lru_cache
from itertools import takewhile
from typing import NamedTuple

_CJK = "\u3040-\u30ff\u3400-\u9fff"
_TOKEN = re.compile(rf"[{_CJK}]|(?:(?<!\w)-)?\d+(?:[.,:]\d+)*|[^\W\d_{_CJK}]+|[<>=+*%$€£¥#]")
_CONTRACTED_NOT = re.compile(r"n['’]t\b|(?<=\bcan)not\b", re.IGNORECASE)
_POSSESSIVE = re.compile(r"\s?['’]s\b")


@lru_cache(maxsize=4096)
def _fold(word: str) -> str:
    word = word.casefold()
    plural = len(word) > 3 and word.endswith("s") and not word.endswith("ss") and word != "does"
    return word[:-1] if plural else word


def _words(text: str) -> frozenset[str]:
    return frozenset(map(_fold, text.split()))


# These must be the same in both texts.
_QUANTITIES = _words("""
    zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen
    seventeen eighteen nineteen twenty thirty forty fifty sixty seventy eighty ninety hundred thousand million
    billion trillion dozen half quarter once twice double triple
    first second third fourth fifth sixth seventh eighth ninth tenth
    january february march april may june july august september october november december
    monday tuesday wednesday thursday friday saturday sunday today tomorrow yesterday
    minute hour day week month year daily weekly monthly yearly < > = + * % $ € £ ¥ #
    零 一 二 两 三 四 五 六 七 八 九 十 百 千 万 亿 半 今 明 昨
""")
_NEGATIONS = _words(
    "no not never none nor neither nobody nothing without except non 不 没 无 非 未 别 否 勿 禁"
)
# These may come, go and move.
_FILLERS = _words("a an the is are do does can could would please i me my you how what 的 了 吗 呢 请 我")
# A capital on one of these, at the start, marks no name.
_OPENERS = _FILLERS | _words(
    "who when where why which should will tell show give list explain any in for this"
)
_PERSONS = {"i": 1, "me": 1, "we": 1, "us": 1, "我": 1, "you": 2, "你": 2}
# A text may have one word of a group where the other has none, but not another of the same group.
_ALTERNATIVES = [
    _words(group)
    for group in """
    who when where why; to from; in out; on off; up down; before after during; over under; above below; and or
    more less fewer; most least; all some any; he she; his her; was will; must may; old new; open close
    last next this previous
    start stop end; add remove delete; buy sell; send receive; allow deny block; accept reject
    win lose; high low; highest lowest; best worst; large small; largest smallest; long short; early late
    left right; min max; minimum maximum; male female; men women; maternity paternity; true false
    north south east west
    开 关; 启 停; 增 减; 前 后; 上 下; 买 卖; 入 出; 高 低; 大 小; 多 少; 男 女; 新 旧; 加 删; 到 从
    """.replace("\n", ";").split(";")
]
_OPPOSING_PREFIXES = ("un", "dis", "de", "in", "im", "ir", "il", "non", "anti", "mis", "re")
_SHARED_ROOT = 4


class _Wording(NamedTuple):
    words: tuple[str, ...]
    names: frozenset[str]


def interchangeable(a: str, b: str) -> bool:
    first, second = _read(a), _read(b)
    if first.words == second.words:
        return True
    only_first, only_second = set(first.words) - set(second.words), set(second.words) - set(first.words)
    return (
        _exact(first) == _exact(second)
        and not (only_first & first.names or only_second & second.names)
        and _shared_order(first, second) == _shared_order(second, first)
        and (_persons(first), _persons(second)) not in (([1, 2], [2, 1]), ([2, 1], [1, 2]))
        and not any(_opposed(x, y) for x in only_first for y in only_second)
    )


@lru_cache(maxsize=64)
def _read(text: str) -> _Wording:
    text = _POSSESSIVE.sub("", _CONTRACTED_NOT.sub(" not", unicodedata.normalize("NFKC", text)))
    found = _TOKEN.findall(text)
    words = tuple(map(_fold, found))
    # Capitals mark a name, unless they fill the text.
    capitalised = [at for at, word in enumerate(found) if word[0].isupper() and not text.isupper()]
    names = frozenset(words[at] for at in capitalised if at or words[0] not in _OPENERS)
    return _Wording(words, names - _FILLERS)


def _exact(wording: _Wording) -> list[str]:
    return sorted(w for w in wording.words if w in _QUANTITIES or w in _NEGATIONS or w[-1].isdigit())


def _shared_order(wording: _Wording, other: _Wording) -> list[str]:
    shared = set(other.words) - _FILLERS
    return list(dict.fromkeys(word for word in wording.words if word in shared))


def _persons(wording: _Wording) -> list[int]:
    return list(dict.fromkeys(_PERSONS[word] for word in wording.words if word in _PERSONS))


def _opposed(x: str, y: str) -> bool:
    if any(x in group and y in group for group in _ALTERNATIVES):
        return True
    if any(x == prefix + y or y == prefix + x for prefix in _OPPOSING_PREFIXES):
        return True
    # Two beginnings on one root: enable and disable, import and export, upload and download.
    root = sum(1 for _ in takewhile(bool, map(str.__eq__, reversed(x), reversed(y))))
    return root >= _SHARED_ROOT and max(len(x), len(y)) - root <= _SHARED_ROOT + 1
