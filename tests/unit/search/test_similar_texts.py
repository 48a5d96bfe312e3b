import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from retrieval.search.neighbours import Neighbours
from retrieval.search.wording import interchangeable


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ("flights from Paris to Rome", "flights from Rome to Paris"),
        ("flights from paris to rome", "flights to paris from rome"),
        ("flights to paris", "flights from paris"),
        ("refund policy 2023", "refund policy 2024"),
        ("refund policy", "refund policy 2024"),
        ("what is 1.5 times 4", "what is 15 times 4"),
        ("orders > 100", "orders < 100"),
        ("leave for two children", "leave for three children"),
        ("opening hours on monday", "opening hours on sunday"),
        ("how do I enable backups", "how do I disable backups"),
        ("how do I install the agent", "how do I uninstall the agent"),
        ("how do I import contacts", "how do I export contacts"),
        ("turn alerts on", "turn alerts off"),
        ("is parking included", "is parking not included"),
        ("why can I log in", "why can't I log in"),
        ("who approves expenses", "when approves expenses"),
        ("tax rules in Austria", "tax rules in Australia"),
        ("pricing for plan A", "pricing for plan B"),
        ("what does ls -a show", "what does ls -i show"),
        ("what does cp -r copy", "what does cp -R copy"),
        ("is 50 MB enough", "is 50 Mb enough"),
        ("which port does LDAP use", "which port does LDAPS use"),
        ("is C++ supported", "is C# supported"),
        ("holidays this year", "holidays next year"),
        ("previous release notes", "next release notes"),
        ("seventy percent off", "eighty percent off"),
        ("Germany parental leave rules", "Austria parental leave rules"),
        ("How do I pay you?", "How do you pay me?"),
        ("Is a receipt required for meals?", "Is a receipt optional for meals?"),
        ("What happens if I pass the review?", "What happens if I fail the review?"),
        ("orders where status = 3", "orders where status != 3"),
        ("Is a receipt required?", "Is a receipt required abroad?"),
        ("Is a receipt required?", "Was a receipt required?"),
        ("What is my balance?", "What is your balance?"),
        ("Ist ein Beleg nötig?", "Ist kein Beleg nötig?"),
        ("北京到上海的航班", "上海到北京的航班"),
        ("如何开启通知", "如何关闭通知"),
        ("可以退款吗", "不可以退款吗"),
    ],
)
def test_texts_that_ask_for_different_things_are_told_apart(a, b):
    assert not interchangeable(a, b)
    assert not interchangeable(b, a)


@given(
    st.lists(st.from_regex("[bdfgkr][aeou][bdfgkr]{2}", fullmatch=True), min_size=2, max_size=2, unique=True)
)
def test_any_content_word_in_place_of_another_is_told_apart(words):
    assert not interchangeable(*(f"Is the {word} covered by my plan?" for word in words))


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ("How do I reset my password?", "how can i reset my password"),
        ("How do I reset my password?", "How to reset a password"),
        ("What's the refund policy?", "What is your refund policy?"),
        ("How long is parental leave?", "How long does parental leave last?"),
        ("Why can't I log in?", "Why can I not log in?"),
        ("Where do I send expense claims?", "Where should I send my expense claim?"),
        ("如何重置密码", "请问如何重置我的密码？"),
    ],
)
def test_rewordings_pass(a, b):
    assert interchangeable(a, b)
    assert interchangeable(b, a)


def test_the_index_stays_bounded_and_finds_every_live_key():
    vectors = np.linalg.qr(np.random.default_rng(0).standard_normal((100, 100)))[0].astype(np.float32)
    live = set()
    index = Neighbours(10, live.__contains__)
    for key, vector in enumerate(vectors):
        live.add(key)
        live.discard(key - 10)
        index.add(key, vector)
        assert all([found for _, found in index.near(vectors[alive], 0.9)] == [alive] for alive in live)
    assert index.allocated <= 11
