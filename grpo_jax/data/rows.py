"""Reads one row of a user's table as a Problem, by the file's column map."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from grpo_jax.data.boxes import last_box
from grpo_jax.data.cells import cell_text, plain_name, structure, whole_text
from grpo_jax.data.column_map import PROMPT_NAMES, ColumnMap
from grpo_jax.data.columns import as_json
from grpo_jax.data.gold_answers import answer_in_solution, gold_text, without_dollars, worked_answer
from grpo_jax.data.options import (
    AnswerChoices,
    FirstIndex,
    listed_choices,
    mixed_choices,
    read_choices,
    right_letter,
)
from grpo_jax.data.problem import Chat, Problem
from grpo_jax.data.prompts import as_messages, chat_text, checked_chat
from grpo_jax.data.tables import Row
from grpo_jax.errors import InputError, require

Value = TypeVar("Value")

_LEVEL = re.compile(r"(?:level\s*)?(?:(\d{1,6}(?:[.,]0+)?(?:e\+?0?\d)?)|\?)|#?n/?a|nan|none|null|-|", re.I)


@dataclass(frozen=True)
class ParsedRow:
    """A problem whose right choices are still the row's `keys`, since the whole file says how to read a key like 2.

    `unreadable` has, by field, the fault of each optional cell that could not be read.
    """

    problem: Problem
    choices: AnswerChoices = field(default_factory=AnswerChoices)
    keys: tuple[str, ...] = ()
    unreadable: dict[str, str] = field(default_factory=dict)

    def lettered(self, first_index: FirstIndex = None) -> Problem:
        """Returns the problem with the letter of its right choice as its answer, or with several such as "A, C"."""
        letters = sorted({right_letter(key, self.choices, first_index) for key in self.keys})
        return replace(self.problem, answer=", ".join(letters)) if letters else self.problem


@dataclass(frozen=True, kw_only=True)
class RowReader:
    """Reads the rows of one file. Without `needs_answers`, only the question has to be readable.

    With `as_written` a question is not tidied, and a prompt column is the whole prompt, as in other trainers.
    """

    columns: ColumnMap
    needs_answers: bool = True
    as_written: bool = False

    def read(self, row: Row, default_id: str) -> ParsedRow:
        unreadable: dict[str, str] = {}

        def optional(name: str, read: Callable[[Row], Value], otherwise: Value) -> Value:
            try:
                return read(row) if self.columns[name] else otherwise
            except InputError as error:
                # A solution that has to give the answer is not optional.
                require(not (self.needs_answers and self.columns[name] == self.columns["answer"]), str(error))
                unreadable[name] = str(error)
                return otherwise

        question, messages = self._question(row)
        answer, solution = "", optional("solution", self._solution, "")
        choices, keys = AnswerChoices(), tuple[str, ...]()
        tolerated = () if self.needs_answers else (InputError,)
        with suppress(*tolerated):
            choices = self._choices(row)
        with suppress(*tolerated):
            keys = self._keys(row) if choices.texts else ()
            answer, solution = (", ".join(keys), solution) if keys else self._answer(row, solution, choices)
            require(answer, "the answer is missing. Fill it in or remove the row.")
            if choices.texts:
                keys = keys or (answer,)
            elif self.columns["wrong_choices"] and (wrong := listed_choices(self.columns.cells(row, "wrong_choices"))):
                choices, answer = mixed_choices(question, answer, wrong)
        if self.needs_answers and re.fullmatch(r"0\d\d", level := str(self.columns.cell(row, "level"))):
            raise InputError(f"the level {level!r} looks like the end of an answer such as 1,000. Quote the answer.")
        problem = Problem(
            id=optional("id", self._id, "") or default_id,
            question=question,
            messages=messages,
            answer=answer,
            choices=choices.texts,
            solution=solution,
            level=optional("level", self._level, None),
            chat_template_kwargs=self._template_kwargs(row),
        )
        return ParsedRow(problem, choices, keys, unreadable)

    def _question(self, row: Row) -> tuple[str, Chat]:
        """Joins the question's columns, and puts its context before it. Any that is a chat takes in the others."""
        cells, chat = self.columns.cells(row, "question"), tuple[dict[str, str], ...]()
        for place, cell in enumerate(cells):
            if messages := as_messages(cell):
                chat = tuple({**one, "content": self._asked(one["content"])} for one in checked_chat(messages))
                cells[place] = chat[-1]["content"]
                break
        parts = _paragraphs(cells) if "question" in self.columns.joined else cells
        question = "\n\n".join(filter(None, map(self._asked, parts)))
        if chat:
            chat = (*chat[:-1], {**chat[-1], "content": question})
            question = chat_text(chat)
        require(question.strip(), "the question is missing. Fill it in or remove the row.")
        contexts = []
        for name, cell in zip(self.columns["context"], self.columns.cells(row, "context"), strict=False):
            text = "\n\n".join(filter(None, (cell_text(part, name) for part in _paragraphs([cell]))))
            if text not in question:
                require(
                    not (chat or (self.as_written and plain_name(self.columns["question"][0]) in PROMPT_NAMES)),
                    f"the prompt does not hold the row's {name}. Name all the columns that the model should see.",
                )
                contexts.append(text)
        return "\n\n".join([*contexts, question]), chat

    def _asked(self, cell: Any) -> str:
        return whole_text(cell, "question") if self.as_written and type(cell) is str else cell_text(cell, "question")

    def _solution(self, row: Row) -> str:
        texts = []
        for cell in self.columns.cells(row, "solution"):
            parts = [cell_text(part, "solution") for part in (cell if isinstance(cell, list) else [cell])]
            # A list holds several solutions, unless only its last part ends in a box: then it holds the steps of one.
            are_steps = len(parts) > 1 and last_box(parts[-1]) and not any(map(last_box, parts[:-1]))
            texts += parts if are_steps else parts[:1]
        return "\n\n".join(filter(None, texts))

    def _answer(self, row: Row, solution: str, choices: AnswerChoices) -> tuple[str, str]:
        """Returns the final answer and the solution. Either column may hold both."""
        is_named = "answer" in self.columns.joined
        if self.columns["answer"] == self.columns["solution"]:
            answer, rest = answer_in_solution(solution)
            return (without_dollars(solution), "") if is_named and not answer else (answer, rest)
        cells = self.columns.cells(row, "answer")
        answer = ", ".join(filter(None, (self._gold(cell) for cell in cells)))
        if answer not in choices.texts and (worked := worked_answer(answer)):
            return worked[0], worked[1] if solution in ("", answer) else solution
        return answer or ("" if is_named else last_box(solution) or ""), solution

    def _gold(self, cell: Any) -> str:
        return gold_text(cell) if self.needs_answers else cell_text(cell, "answer")

    def _choices(self, row: Row) -> AnswerChoices:
        cells = self.columns.cells(row, "choices")
        return read_choices(cells if len(cells) > 1 else cells[0]) if any(cells) or len(cells) > 1 else AnswerChoices()

    def _keys(self, row: Row) -> tuple[str, ...]:
        """Returns the keys of a row whose answer is a list of several right choices."""
        cell = self.columns.cell(row, "answer")
        is_several = self.needs_answers and isinstance(cell, list) and len(cell) > 1
        keys = tuple(cell_text(key, "answer") for key in cell) if is_several else ()
        require(len(set(keys)) == len(keys), "the answer is a list with repeats. List each right choice once.")
        return keys

    def _id(self, row: Row) -> str:
        return "/".join(filter(None, (cell_text(cell, "id") for cell in self.columns.cells(row, "id"))))

    def _level(self, row: Row) -> int | None:
        text = cell_text(self.columns.cell(row, "level"), "level")
        if not (found := _LEVEL.fullmatch(text)):
            raise InputError(f"the level {text[:60]!r} is not a whole number. Number the levels, or rename the column.")
        return int(float(found[1].replace(",", "."))) if found[1] else None

    def _template_kwargs(self, row: Row) -> dict[str, Any]:
        name = "chat_template_kwargs"
        cell = self.columns.cell(row, name)
        given = as_json(structure(cell, name) if isinstance(cell, str) else cell) or {}
        require(isinstance(given, dict), f'{name} must be an object, such as {{"enable_thinking": false}}.')
        # Arrow gives each row the keys of all rows, with None for those that it lacks.
        return {key: value for key, value in given.items() if value is not None}


def _paragraphs(cells: list[Any]) -> list[Any]:
    """Takes lists apart into their items. A list of lists is a table, and becomes one paragraph."""
    paragraphs = []
    for cell in cells:
        if isinstance(cell, list) and cell and all(isinstance(line, list) for line in cell):
            paragraphs.append("\n".join(" | ".join(cell_text(one, "question") for one in line) for line in cell))
        else:
            paragraphs += cell if isinstance(cell, list) else [cell]
    return paragraphs
