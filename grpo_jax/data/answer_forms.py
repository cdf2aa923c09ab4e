"""Defines the forms in which a response may mark its final answer: how each is asked for, written and found."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from grpo_jax.data.boxes import last_box

MarkedFormat = Literal["boxed", "answer_line", "hashes", "tags"]

# After the marker comes the rest of its line or, where that is empty, the next line or displayed formula.
_ON_ITS_LINE = r"[\s*]*+(\\\[.{0,1000}?\\\]|\$\$.{0,1000}?\$\$|[^\n]*)"
_BULLETS = r"[ \t>#*_•\u2190-\u2bff\ufe0f\U0001f300-\U0001faff-]*+"
_ANSWER = r"(?:(?:the |my )?final )?answer[*_ ]{0,3}"
_ANSWER_LINE = re.compile(
    rf"(?:^{_BULLETS}{_ANSWER}(?:[:：]|(?=\r?\n))|(?<=[.!?] )\**+{_ANSWER}[:：]){_ON_ITS_LINE}", re.I | re.M | re.S
)
# Any other word may be an answer, and to pass over it would let a response give two.
_HEADING = r"[ *]*+(?:Explanation|Verification)[:* ]*+\r?$"
_HASHES = re.compile(rf"(?<!#)####(?!#|{_HEADING}){_ON_ITS_LINE}", re.M | re.S)
_TAGS = re.compile(r"<answer>((?:(?!</?answer>).)*+)</answer>", re.I | re.S)
_STOCK_PHRASES = re.compile(r"^(?:the |my )?(?:final )?answer(?: is\b:?|:)|(?<=\.) I hope it is correct\.?$", re.I)
# Some servers log the token that ended the reply, which would otherwise join an answer on the last line.
_END_TOKENS = re.compile(r"(?:<[|｜][^<>\s]{1,30}[|｜]>|</s>|<eos>|<end_of_turn>|<pad>).*", re.S)
# Other stars may be Python's power.
_END_OF_BOLD = re.compile(r"(?<=\S)\*\*(?=[\s.]|$)")
_BOLD = re.compile(r"(?<![^\s$])(\*\*|__)(?=\S)(.{1,1000}?)(?<=\S)\1(?=[\s.]|$)")


@dataclass(frozen=True, kw_only=True)
class AnswerForm:
    """One way to mark an answer. `request` matches a prompt that asks for it.

    `find` takes a response and whether it ended by itself, and returns the marked answer.
    """

    title: str
    instruction: str
    opening: str
    closing: str
    find: Callable[[str, bool], str | None]
    request: re.Pattern[str]


def _finder(pattern: re.Pattern[str]) -> Callable[[str, bool], str | None]:
    def find(response: str, finished: bool) -> str | None:
        # A line that was cut off is like a box that never closed: "12" may have been on its way to "125".
        marked = [found for found in pattern.finditer(response) if finished or found.end(1) < len(response)]
        if not marked:
            return None
        boxed = last_box(marked[-1][1])
        return _undressed(marked[-1]) if boxed is None else boxed

    return find


def _undressed(found: re.Match[str]) -> str:
    """Returns the answer without Markdown, an end token, or the stock phrases round it."""
    text = _END_TOKENS.sub("", found[1]).strip().replace("`", "")
    if found.string.count("**", found.start(), found.start(1)) % 2:
        text = _END_OF_BOLD.sub("", text, count=1)
    text = _STOCK_PHRASES.sub("", _BOLD.sub(r"\2", text))
    return re.sub(r"\*\*\.$", ".", text).strip("*# \t\r\n✅")


FORMS: dict[MarkedFormat, AnswerForm] = {
    "boxed": AnswerForm(
        title="in \\boxed{}",
        instruction="Please reason step by step, and put your final answer within \\boxed{}.",
        opening="\\boxed{",
        closing="}",
        find=lambda response, _: last_box(response),
        request=re.compile(r"\\boxed(?! ?\{\\phantom)"),
    ),
    "answer_line": AnswerForm(
        title='on a line "Answer: …"',
        instruction='Please reason step by step, and give only your final answer on the last line, after "Answer:".',
        opening="Answer: ",
        closing="",
        find=_finder(_ANSWER_LINE),
        request=re.compile(
            r"""(?:["'`“‘]|\b(?:form|format|line|with|as|after|write|reads?|like)[:,]?\s{1,3})"""
            r"\**(?:final )?answer\**:"
            r"|\banswer\**: ?(?:[<\[{]|\$(?:answer|letter))",
            re.I,
        ),
    ),
    "hashes": AnswerForm(
        title='after "####"',
        instruction='Please reason step by step, and give only your final answer on the last line, after "####".',
        opening="#### ",
        closing="",
        find=_finder(_HASHES),
        request=re.compile(r"""(?:["'`“‘]|\w:? )####(?!#)|(?<!#)#### ?(?:[<\[{]|-?[\d,.]*\d *$|[NX] *$)""", re.M),
    ),
    "tags": AnswerForm(
        title="in <answer> tags",
        instruction="Please reason step by step, and put only your final answer between <answer> and </answer>.",
        opening="<answer>",
        closing="</answer>",
        find=_finder(_TAGS),
        request=re.compile(r"</answer>|<answer> tags?", re.I),
    ),
}
