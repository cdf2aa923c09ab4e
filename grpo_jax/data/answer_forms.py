"""The forms in which a response may mark its final answer: how each is asked for, written and found."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from grpo_jax.data.boxes import last_box

MarkedFormat = Literal["boxed", "answer_line", "hashes", "tags"]

# After the marker comes the rest of its line or, where that is empty, the next line or displayed formula.
_ON_ITS_LINE = r"[\s*]*+(\\\[.{0,1000}?\\\]|\$\$.{0,1000}?\$\$|[^\n]*)"
_ANSWER_LINE = re.compile(
    r"(?:^[ \t>#*_-]*+|(?<=[.!?] )\**+)(?:(?:the |my )?final )?answer[*_ ]{0,3}[:：]" + _ON_ITS_LINE, re.I | re.M | re.S
)
_HASHES = re.compile(r"(?<!#)####(?!#)" + _ON_ITS_LINE, re.S)
_TAGS = re.compile(r"<answer>((?:(?!</?answer>).)*+)</answer>", re.I | re.S)


@dataclass(frozen=True, kw_only=True)
class AnswerForm:
    """`find` takes a response and whether it ended by itself. `request` matches a prompt that asks for this form."""

    title: str
    instruction: str
    opening: str
    closing: str
    find: Callable[[str, bool], str | None]
    request: re.Pattern[str]


def _finder(pattern: re.Pattern[str]) -> Callable[[str, bool], str | None]:
    def find(response: str, finished: bool) -> str | None:
        # A line that was cut off is like a box that never closed: "12" may have been on its way to "125".
        marked = [found[1] for found in pattern.finditer(response) if finished or found.end(1) < len(response)]
        if not marked:
            return None
        boxed = last_box(marked[-1])
        return re.sub(r"\*\*\.$", ".", marked[-1].strip()).strip("*# \t\r\n") if boxed is None else boxed

    return find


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
