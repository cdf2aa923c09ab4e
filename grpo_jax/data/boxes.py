"""The last box of a solution or a response, found in time linear in its length."""

import re

_BOX_TOKENS = re.compile(r"(?P<box>\\(?:boxed|fbox)\s*\{)|\\boxed\s+(?P<unbraced>\w)(?![\w{])|\\.|[{}]")


def last_box(response: str) -> str | None:
    """What is inside the box that closes last."""
    content_starts: list[int | None] = []
    span = None
    for token in _BOX_TOKENS.finditer(response):
        if token["unbraced"]:
            span = token.span("unbraced")
        elif token["box"] or token[0] == "{":
            content_starts.append(token.end() if token["box"] else None)
        elif token[0] == "}" and content_starts and (start := content_starts.pop()) is not None:
            span = start, token.start()
    return None if span is None else response[span[0] : span[1]].strip()
