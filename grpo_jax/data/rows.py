"""One row of a user's table as a Problem. docs/data.md lists the columns."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from grpo_jax.data.boxes import last_box
from grpo_jax.data.cells import WrongColumn, cell_text, structure, whole_text
from grpo_jax.data.columns import storable
from grpo_jax.data.layout import FileLayout, look_up
from grpo_jax.data.options import AnswerChoices, mixed_options, read_options, right_letter
from grpo_jax.data.problem import Chat, Problem
from grpo_jax.data.prompts import chat_text, checked_chat
from grpo_jax.data.tables import Row
from grpo_jax.data.worked import without_dollars, worked_answer
from grpo_jax.errors import InputError, require

Value = TypeVar("Value")
Other = TypeVar("Other")
Tiers = tuple[tuple[str, ...], ...]

# The names of one tier must agree where a row has several. A later tier is read only without an earlier one.
PROMPT_NAMES = ("prompt", "messages")
QUESTION_NAMES = (("question", "questions", "problem", "question_text"), (*PROMPT_NAMES, "input", "query"))
CONTEXT_NAMES = ("context", "passage", "article", "story", "paragraph", "body")
_REPORT_NAMES = ("pre_text", "table_title", "table", "post_text")
ANSWER_NAMES = (
    ("answer", "answers", "final_answer", "correct_answer", "ground_truth"),
    ("gold", "target", "answerkey"),
)
# These may mean something else, so they are read only in a file that has no other answers.
STAND_IN_NAMES = ("answer_key", "answer_index", "expected_answer", "correct_option", "correct", "label", "solution")
_BARE_SHARE = 0.8
_ID = (("id",), ("unique_id", "problem_id", "question_id"))
_CHOICES = (("choices", "options"),)
NEEDS_QUESTION = "a question column (question, problem or prompt)"
NEEDS = f"{NEEDS_QUESTION} and an answer column (answer, or solution with a box)"

_OPTION_COLUMN = re.compile(r"(?:option|choice)_?([a-z]|\d\d?)|([a-j])")
_WRONG_COLUMN = re.compile(r"(?:(?:incorrect|wrong)_?(?:answer|option|choice)|distractor)(?:s|_?\d\d?)?")
_TABLE = re.compile(r"[\n|\t]|<t[dr]|\\\\|^\[\[")
_LEVEL = re.compile(r"(?:level\s*)?(?:(\d{1,6}(?:[.,]0+)?(?:e\+?0?\d)?)|\?)|#?n/?a|nan|none|null|-|", re.I)
_WORKING = re.compile(r"\n|(?:\b[A-Za-z]{2,},? ){2}|\b[A-Za-z]{2,} .*\.$|\d ?[-+*/×] ?\d+ ?=")


@dataclass
class ParsedRow:
    """A problem whose answer is still the row's key, where it has `options`: the whole file says how to read that.

    `passed_over` has, by field, the fault of each optional column that could not be read. `rest` is the row without
    its question.
    """

    problem: Problem
    options: AnswerChoices | None = None
    question_columns: tuple[str, ...] = ()
    passed_over: dict[str, str] = field(default_factory=dict)
    rest: Row = field(default_factory=dict)


def names_question(names: Iterable[str]) -> bool:
    return not {name for tier in QUESTION_NAMES for name in tier}.isdisjoint(names)


def names_answer(names: Iterable[str]) -> bool:
    return not {"solution", "reward_model", *(name for tier in ANSWER_NAMES for name in tier)}.isdisjoint(names)


def answer_stand_in(rows: Sequence[Row]) -> str | None:
    """The column that holds the answers in a file with none under the usual names, and few in its solutions' boxes.

    A `label` may be a category, so it is refused where the solutions tell of other answers.
    """
    usual = ("reward_model", *(name for tier in ANSWER_NAMES for name in tier))
    if any(_is_filled(row.get(name)) for row in rows for name in usual):
        return None
    if 2 * sum(last_box(str(row.get("solution"))) is not None for row in rows) > len(rows):
        return None
    for name in STAND_IN_NAMES:
        texts = [_if_readable(cell_text, "", row.get(name), name) for row in rows]
        if name == "correct":
            has_choices = any(key in _CHOICES[0] or _OPTION_COLUMN.fullmatch(key) for row in rows[:1] for key in row)
            verdicts = {"", "true", "false", *(() if has_choices else ("0", "1", "yes", "no"))}
            texts = [] if {text.lower() for text in texts} <= verdicts else texts
        elif name == "solution":
            texts = list(map(_bare_solution, texts))
        if rows and sum(map(bool, texts)) >= len(rows) * (_BARE_SHARE if name == "solution" else 0.5):
            if name == "label":
                _require_labels_are_answers(texts, rows)
            return name
    return None


def has_wrong_choices(rows: Sequence[Row], names: Iterable[str]) -> bool:
    """One wrong answer to a question is a contrast, as in preference data. It takes two to make choices."""
    columns = list(filter(_WRONG_COLUMN.fullmatch, names))
    return bool(columns) and any(len(set(_if_readable(_wrong_texts, (), row, columns))) > 1 for row in rows)


class RowReader:
    """Reads the rows of one file, which have plain names, and remembers in `used` which columns became each field.

    Without `needs_answers`, any column may mean something else to the user's grader or rewards: only the question must
    be readable, and a whole prompt has no choices added to it. `as_written` reads a row as other trainers do: its
    prompt comes before its question, and is not tidied.
    """

    def __init__(
        self,
        layout: FileLayout,
        *,
        needs_answers: bool,
        as_written: bool,
        stand_in: str | None = None,
        finds_wrong_choices: bool = False,
    ) -> None:
        self._layout, self._needs_answers, self._as_written = layout, needs_answers, as_written
        self._stand_in, self._finds_wrong_choices = stand_in, finds_wrong_choices
        self._question_names = (*((name,) for name in PROMPT_NAMES if as_written), *QUESTION_NAMES)
        self.used: dict[str, dict[str, None]] = defaultdict(dict)

    def read(self, row: Row, default_id: str) -> ParsedRow:
        passed_over: dict[str, str] = {}

        def optional(name: str, read: Callable[[Row], Value], otherwise: Value) -> Value:
            try:
                return read(row)
            except InputError as error:
                passed_over[name] = str(error)
                return otherwise

        columns = self._columns(row, "question", self._question_names)
        question, messages = self._question(row, columns)
        if not question.strip():
            raise WrongColumn(_missing("question", row, NEEDS if self._needs_answers else NEEDS_QUESTION), "question")
        is_prompt = bool(messages) or (self._as_written and bool(set(columns) & set(PROMPT_NAMES)))
        if "question" not in self._layout.columns:
            if not is_prompt:
                contexts = _contexts(row, columns, question, passed_over)
                self._use("context", tuple(contexts))
                question = "\n\n".join([*contexts.values(), question])
            elif self._needs_answers and (contexts := _contexts(row, columns, question, {})):
                setting = f"data.columns.question=[{','.join([*contexts, *columns])}]"
                passed_over[" or ".join(contexts)] = f"the prompt is taken to be whole. To add to it, set {setting}"
        solution = optional("solution", self._solution, "")
        if self._needs_answers:
            answer, solution = self._answer(row, solution)
            require(answer or "solution" not in passed_over, passed_over.get("solution", ""))
            if not answer:
                raise WrongColumn(_missing("answer", row, NEEDS), "answer")
            options, letter = self._options(row, question, answer)
            # It is the end of an unquoted 1,000 that has spilt out of the answer column.
            if re.fullmatch(r"0\d\d", str(row.get("level"))) and "level" not in self._layout.columns:
                raise InputError(f"the level {row['level']!r} looks like the end of the answer. Quote the answer.")
        else:
            answer, solution = _if_readable(self._answer, ("", solution), row, solution)
            options, letter = AnswerChoices(), None
            if not is_prompt or "choices" in self._layout.columns:
                with suppress(InputError):
                    options, letter = self._options(row, question, answer)
        problem = Problem(
            id=optional("id", self._id, "") or default_id,
            question=question,
            messages=messages,
            answer=letter or answer,
            choices=options.texts,
            solution=solution,
            level=optional("level", self._level, None),
            chat_template_kwargs=self._template_kwargs(row),
        )
        return ParsedRow(problem, options if options.texts and not letter else None, columns, passed_over)

    def _columns(self, row: Row, name: str, tiers: Tiers) -> tuple[str, ...]:
        columns = self._layout.columns.get(name)
        if columns is None:
            columns = (column,) if (column := _column(row, tiers, name)) else ()
        return self._use(name, columns)

    def _template_kwargs(self, row: Row) -> dict[str, Any]:
        name = "chat_template_kwargs"
        if not _is_filled(cell := row.get(name)):
            return {}
        self._use(name, (name,))
        given = storable(structure(cell, name) if isinstance(cell, str) else cell, name, from_file=True) or {}
        require(isinstance(given, dict), f'{name} must be an object, such as {{"enable_thinking": false}}.')
        # Arrow gives each row the keys of all rows, with None for those that it lacks.
        return {key: value for key, value in given.items() if value is not None}

    def _use(self, name: str, columns: tuple[str, ...]) -> tuple[str, ...]:
        for column in columns:
            self.used[name][column] = None
        return columns

    def _joined(self, row: Row, name: str, tiers: Tiers, between: str) -> str:
        if not (columns := self._columns(row, name, tiers)):
            return ""
        return between.join(filter(None, [cell_text(look_up(row, column), name) for column in columns]))

    def _question(self, row: Row, columns: Sequence[str]) -> tuple[str, Chat]:
        def text(part: Any) -> str:
            as_written = self._as_written and type(part) is str
            return whole_text(part, "question") if as_written else cell_text(part, "question")

        values = [look_up(row, column) for column in columns]
        chat: Chat = ()
        for place, value in enumerate(values):
            # Among several columns, a list of other objects is no chat.
            if (messages := _messages(value)) and (len(values) == 1 or "role" in messages[0]):
                chat = tuple({**message, "content": text(message["content"])} for message in checked_chat(messages))
                values[place] = chat[-1]["content"]
                break
        if "question" in self._layout.columns:
            values = [part for value in values for part in _paragraphs(value)]
        joined = "\n\n".join(filter(None, map(text, values)))
        if not chat:
            return joined, ()
        chat = (*chat[:-1], {**chat[-1], "content": joined})
        return chat_text(chat), chat

    def _solution(self, row: Row) -> str:
        texts = []
        for column in self._columns(row, "solution", (("solution",),)):
            value = look_up(row, column)
            parts = [cell_text(part, "solution") for part in (value if isinstance(value, list) else [value])]
            # A list holds several solutions, unless only its last part ends in a box: then it holds the steps of one.
            are_steps = len(parts) > 1 and last_box(parts[-1]) and not any(map(last_box, parts[:-1]))
            texts += parts if are_steps else parts[:1]
        return "\n\n".join(filter(None, texts))

    def _answer(self, row: Row, solution: str) -> tuple[str, str]:
        """With the solution, which the answer's column may hold or turn out to be."""
        is_named = "answer" in self._layout.columns
        answer = self._joined(row, "answer", ((self._stand_in,),) if self._stand_in else ANSWER_NAMES, ", ")
        if not (answer or is_named) and "reward_model" in row:
            answer = cell_text(look_up(row, "reward_model.ground_truth"), "answer")
            self._use("answer", ("reward_model.ground_truth",))
        if found := self._worked(row, answer):
            short, worked = found
            return short, worked if solution in ("", answer) else solution
        if answer and (is_named or self._stand_in):
            if box := last_box(answer):
                return box, solution
            if answer == solution:
                self.used.pop("solution", None)
                return without_dollars(answer), ""
        if not (answer or is_named) and (answer := last_box(solution) or ""):
            self._use("answer", tuple(self.used["solution"]))
        return answer, solution

    def _worked(self, row: Row, answer: str) -> tuple[str, str] | None:
        if not (found := worked_answer(answer)):
            return None
        options, _ = _if_readable(self._options, (AnswerChoices(), None), row, "", "")
        return None if answer in options.texts else found

    def _options(self, row: Row, question: str, answer: str) -> tuple[AnswerChoices, str | None]:
        """With the right letter, where the row names the wrong choices and so leaves no doubt."""
        named = self._layout.columns
        columns, wrong = self._columns(row, "choices", _CHOICES), named.get("wrong_choices")
        if len(columns) > 1 and set(columns) & set(named.get("answer") or self.used["answer"]):
            columns, wrong = (), columns  # In the order given, the right choice would always have the same letter.
        if columns:
            values = [look_up(row, column) for column in columns]
            value = values if len(values) > 1 else values[0]
            return read_options(value if _is_filled(value) else []), None
        if wrong is None and "choices" not in named:
            lettered = {found[1] or found[2]: name for name in row if (found := _OPTION_COLUMN.fullmatch(name))}
            if len(lettered) > 1 and (self._needs_answers or re.fullmatch(r"\(?[A-Z]\)?", answer)):
                ordered = self._use("choices", tuple(lettered[key] for key in sorted(lettered, key=_label_order)))
                return read_options([row[name] for name in ordered]), None
            wrong = tuple(filter(_WRONG_COLUMN.fullmatch, row)) if self._finds_wrong_choices else ()
        texts = _wrong_texts(row, self._use("wrong_choices", wrong or ()))
        return mixed_options(question, answer, texts) if texts and answer else (AnswerChoices(), None)

    def _id(self, row: Row) -> str:
        return self._joined(row, "id", _ID, "/")

    def _level(self, row: Row) -> int | None:
        text = self._joined(row, "level", (("level",),), " ")
        if not (found := _LEVEL.fullmatch(text)):
            raise InputError(f"the level {text[:60]!r} is not a whole number. Number the levels, or rename the column.")
        return int(float(found[1].replace(",", "."))) if found[1] else None


def problem_from_row(row: Row, *, default_id: str) -> Problem:
    """A row on its own, under the usual names alone. Any fault is refused."""
    draft = RowReader(FileLayout(), needs_answers=True, as_written=False).read(row, default_id)
    require(not draft.passed_over, " ".join(draft.passed_over.values()))
    if draft.options is None:
        return draft.problem
    return replace(draft.problem, answer=right_letter(draft.problem.answer, draft.options, None))


def text_field(row: Row, tiers: Tiers) -> str:
    """The text in the first tier of column names that has any, or an empty string."""
    name = _column(row, tiers, tiers[0][0])
    return cell_text(name and row[name], tiers[0][0])


def _column(row: Row, tiers: Tiers, field_name: str) -> str | None:
    for tier in tiers:
        if filled := [name for name in tier if name in row and _is_filled(row[name])]:
            if len(filled) > 1 and any(row[name] != row[filled[0]] for name in filled[1:]):
                message = f"the columns {' and '.join(filled)} differ. Rename the one that should not be read."
                raise WrongColumn(message, field_name, filled[-1])
            return filled[0]
    return None


def _contexts(row: Row, asked: Sequence[str], question: str, passed_over: dict[str, str]) -> dict[str, str]:
    """By column, the facts that the row keeps apart from its question. A fault in them spoils the question."""
    # An `input` is only what its `instruction` or its question is about.
    names = (*CONTEXT_NAMES, *_REPORT_NAMES)
    texts = {}
    for name in ("instruction", *names) if "input" in asked else (*names, "input"):
        if not _is_filled(value := row.get(name)):
            continue
        try:
            text = "\n\n".join(filter(None, [cell_text(part, name) for part in _paragraphs(value)]))
        except WrongColumn:
            if name != "input":
                passed_over[name] = f"the {name} is not text. To ask with a part of it, set data.columns.question."
            continue
        is_table_name = name == "table" and not _TABLE.search(text)
        is_whole_prompt = name == "input" and "".join(question.split()) in "".join(text.split())
        if text not in question and not (is_table_name or is_whole_prompt):
            texts[name] = text
    return texts


def _paragraphs(value: Any) -> list[Any]:
    """A list of lists is a table, and becomes one paragraph."""
    if not isinstance(value, list):
        return [value]
    if value and all(isinstance(line, list) for line in value):
        return ["\n".join(" | ".join(cell_text(cell, "question") for cell in line) for line in value)]
    return value


def _bare_solution(text: str) -> str:
    """The answer that a solution with no box amounts to, if it does."""
    if "\n#### " in text:
        return (worked_answer(text) or ("",))[0]
    return "" if _WORKING.search(text[:300]) else without_dollars(text)


def _require_labels_are_answers(labels: Sequence[str], rows: Sequence[Row]) -> None:
    solutions = [_if_readable(cell_text, "", row.get("solution"), "solution") for row in rows]
    bare = list(map(_bare_solution, solutions))
    pairs = zip(map(without_dollars, labels), bare, strict=True)
    clashes = [(label, solution) for label, solution in pairs if label and solution and label != solution]
    if clashes and sum(map(bool, bare)) >= _BARE_SHARE * len(rows):
        label, solution = clashes[0]
        raise InputError(
            f"the answer could be in label or in solution, and they differ: {label[:60]!r} against {solution[:60]!r}. "
            "Set data.columns.answer=solution or data.columns.answer=label."
        )


def _wrong_texts(row: Row, columns: Sequence[str]) -> list[str]:
    parts = [part for name in columns for part in _listed(look_up(row, name))]
    return [text for part in parts if (text := cell_text(part, "choice"))]


def _is_filled(value: Any) -> bool:
    return value is not None and value != ""


def _if_readable(read: Callable[..., Value], otherwise: Other, *arguments: Any) -> Value | Other:
    try:
        return read(*arguments)
    except InputError:
        return otherwise


def _missing(name: str, row: Row, needs: str) -> str:
    has = ", ".join(row)
    return f"the {name} is missing. Fill it in or remove the row. A row needs {needs}; this has {has:.200}."


def _messages(value: Any) -> list[Any] | None:
    if isinstance(value, str) and re.match(r"""\[\s*\{\s*["'](?:role|content)["']""", value):
        value = structure(value, "prompt")
    return value if isinstance(value, list) and all(isinstance(message, Mapping) for message in value) else None


def _listed(value: Any) -> list[Any]:
    """A cell such as [0, 1] may be an interval, so only a list of quoted texts is taken apart."""
    if isinstance(value, str) and re.match(r"""\[\s*["']""", value):
        value = structure(value, "choices")
    return value if isinstance(value, list) else [value]


def _label_order(label: str) -> str:
    return label.zfill(2)
