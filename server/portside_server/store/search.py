"""Turns what a person typed into a full-text query."""

import re


def match_expression(typed: str) -> str:
    """Every word must occur, as the start of a word; "quoted words" must occur in that order.

    The result holds only quoted strings, so nothing typed can act as FTS5 syntax.
    """
    terms = []
    for phrase, word in re.findall(r'"([^"]*)"|(\S+)', typed[:500]):
        if tokens := re.findall(r"[^\W_]+", phrase or word):
            terms.append(f'"{" ".join(tokens)}"' + ("*" if word else ""))
    return " ".join(terms) or '""'
