"""Removes what a reasoning model writes before its answer."""

import re

_OPENING = re.compile(r"<(think|thinking|thought)>", re.IGNORECASE)
_CLOSING = re.compile(r"</(think|thinking|thought)>", re.IGNORECASE)


def without_thought(reply: str) -> str:
    """Empty if the thought never ended."""
    reply = reply.strip()
    opening, closing = _OPENING.search(reply), _CLOSING.search(reply)
    if opening and opening.start():
        return reply  # an answer that speaks of such tags
    # Some chat templates open the tag in the prompt, so that a reply only closes it.
    if closing:
        return reply[closing.end() :].strip()
    return "" if opening else reply
