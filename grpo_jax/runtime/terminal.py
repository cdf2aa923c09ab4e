"""Makes untrusted text safe to show."""

import re

CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def visible(text: str) -> str:
    """Spells out control characters, so that they cannot move a cursor, reorder text or fail to encode."""
    return CONTROL.sub(lambda match: ascii(match.group())[1:-1], text.replace("\r\n", "\n"))
