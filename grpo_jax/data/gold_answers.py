"""Reads the gold answer in a cell: a plain one, a list of numbers, or the end of a worked solution."""

import re
from collections.abc import Mapping
from typing import Any

from grpo_jax.data.boxes import last_box
from grpo_jax.data.cells import cell_text, spreadsheet_damage
from grpo_jax.data.tables import NumberText
from grpo_jax.errors import InputError

_MONTH = "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)"
_MADE_A_DATE = re.compile(rf"\d\d?-{_MONTH}(?:-\d\d)?|{_MONTH}-\d\d")
# A spreadsheet rounds a whole number of twelve digits or more in this way.
_ROUNDED = re.compile(r"-?\d(?:[.,]\d{1,5})?E\+(?:1[1-9]|[2-9]\d)")
_WITH_COMMA = re.compile(r"-?(?:\d+|\d{1,3}(?:[. ]\d{3})+),\d+(?:[eE][-+]?\d+| ?%)?")
_THOUSANDS = re.compile(r"-?[1-9]\d{0,2},\d{3}")
_POINT_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}(?:\.\d{3})+")

_CALCULATOR_NOTE = re.compile(r"<<[^<>]*>>")
_BOX = re.compile(r"\\(?:boxed|fbox)")
_BEFORE_A_BOX = re.compile(r"(?<![\\\w{])(?:[^\W\d_]{3,}|[Ss]o|is)[,:.]?\s|\d ?[-+*/×] ?\d+ ?=|[。，：]")
_WORKING = re.compile(r"\n|(?:\b[A-Za-z]{2,},? ){2}|\b[A-Za-z]{2,} .*\.$|\d ?[-+*/×] ?\d+ ?=")
_PROSE = re.compile(r"\b[A-Za-z]{2,}[,:]? [A-Za-z]{2,}|Answer:")
_CLOSING = re.compile(r"(?:\b(?:so|thus|hence|therefore),? )?\bthe (?:final )?answer is:? (.{1,200}?)\.?\Z", re.I)


def gold_text(value: Any) -> str:
    """Reads an answer's cell as text. A list of numbers is one ordered answer, such as [7, 10]."""
    if isinstance(value, list) and len(value) > 1:
        return _listed_numbers(value)
    text = cell_text(value, "answer")
    if _MADE_A_DATE.fullmatch(text):
        raise spreadsheet_damage("answer", f"the date {text}")
    if type(value) is str and _ROUNDED.fullmatch(text):
        raise spreadsheet_damage("answer", f"rounded to {text}")
    return text


def _listed_numbers(value: Any, depth: int = 0) -> str:
    if isinstance(value, list) and depth < 10:
        return f"[{', '.join(_listed_numbers(part, depth + 1) for part in value)}]"
    if type(value) in (NumberText, int, float):
        return str(value)
    raise InputError(
        "the answer is a list of texts, which could be the parts of one answer, or several that are right. Write it "
        "as one piece of text, or bring a grader of your own."
    )


def doubtful_commas(answers: Mapping[int, str], separator: str) -> dict[int, str]:
    """Returns, by row, the answers whose comma or point could mean two things, such as 2,5 and 1,125.

    Semicolons between cells and answers like 2,5 are signs of decimal commas. Answers like 2.5 speak against them.
    """
    commas = {number: text for number, text in answers.items() if _WITH_COMMA.fullmatch(text)}
    points = {number: text for number, text in answers.items() if re.search(r"\d\.\d", text) and number not in commas}
    could_be_thousands = all(map(_THOUSANDS.fullmatch, commas.values()))
    if separator != ";":
        return {} if points or could_be_thousands else commas
    thousands = {number: text for number, text in points.items() if _POINT_THOUSANDS.fullmatch(text)}
    return {} if could_be_thousands and len(thousands) < len(points) else commas | thousands


def require_plain_numbers(answers: Mapping[int, str], separator: str, path: object) -> None:
    """Raises for a doubtful comma or point, in a file that has no setting to say what it means."""
    if doubtful := doubtful_commas(answers, separator):
        raise InputError(
            f"{path}, row {min(doubtful)}: the answer {doubtful[min(doubtful)]} is ambiguous. Write decimals as 3.5, "
            "thousands with no mark and lists as 3, 5, and put commas between the cells."
        )


def with_decimal_point(answer: str) -> str:
    """Rewrites a number that has a decimal comma, or points between its thousands: 1.234,5 becomes 1234.5."""
    is_number = _WITH_COMMA.fullmatch(answer) or _POINT_THOUSANDS.fullmatch(answer)
    return re.sub(r"[. ]", "", answer).replace(",", ".") if is_number else answer


def gsm8k_answer_and_solution(text: str) -> tuple[str, str]:
    """Splits a solution that ends in "#### 18" into 18 and the solution with a box at its end."""
    working, _, answer = text.rpartition("####")
    answer = answer.strip()
    return answer, f"{_CALCULATOR_NOTE.sub('', working).strip()}\nThe answer is \\boxed{{{answer}}}."


def worked_answer(text: str) -> tuple[str, str] | None:
    """Splits a worked answer into its final answer and its solution. Returns None for what is only an answer."""
    if "\n#### " in text:
        _, _, after = text.rpartition("####")[2].strip().partition("\n")
        # Before a box, the hashes are a Markdown heading.
        if not last_box(after):
            return gsm8k_answer_and_solution(text.removesuffix(after) if _PROSE.search(after) else text)
    if box := last_box(text):
        before = _BOX.split(text, maxsplit=1)[0]
        return (box, text) if _BEFORE_A_BOX.search(before) or "\n#### " in before else None
    if (closing := _CLOSING.search(text)) and not _PROSE.search(closing[1]):
        working = text[: closing.start()]
        if working.endswith("\n") or re.search(r"\d", closing[1]):
            answer, solution = gsm8k_answer_and_solution(f"{working.rstrip(', ')}####{without_dollars(closing[1])}")
            return answer, solution.strip()
    return None


def answer_in_solution(text: str) -> tuple[str, str]:
    """Returns a solution's final answer, or "", with the solution. One that is only an answer leaves no solution."""
    if box := last_box(text):
        return box, text
    return worked_answer(text) or (("", text) if _WORKING.search(text[:300]) else (without_dollars(text), ""))


def without_dollars(answer: str) -> str:
    return re.sub(r"\A(\$\$?)([^$]+)\1\Z", r"\2", answer).strip()
