"""Finds the last box of a solution or a response, in time linear in its length."""

import re

_BOX_TOKENS = re.compile(r"(?P<box>\\(?:boxed|fbox)\s*\{)|\\boxed\s+(?P<unbraced>\w)(?![\w{])|\\.|[{}]")
_BOX_COMMAND = re.compile(r"\\(?:boxed|fbox)")


def last_box(response: str) -> str | None:
    """Returns what is inside the box that closes last."""
    if not (first := _BOX_COMMAND.search(response)):
        return None
    # Of what comes earlier, only backslashes matter: they may escape the command.
    begin = len(response[: first.start()].rstrip("\\"))
    content_starts: list[int | None] = []
    span = None
    for token in _BOX_TOKENS.finditer(response, begin):
        if token["unbraced"]:
            span = token.span("unbraced")
        elif token["box"] or token[0] == "{":
            content_starts.append(token.end() if token["box"] else None)
        elif token[0] == "}" and content_starts and (start := content_starts.pop()) is not None:
            span = start, token.start()
    return None if span is None else response[span[0] : span[1]].strip()
