"""Where a reply gives its answer: in its last box or, bare, as all that follows the words written for the model."""

from collections.abc import Sequence
from dataclasses import replace

from grpo_jax.data.problem import Problem
from grpo_jax.data.prompts import PromptConfig
from grpo_jax.grading.grader import Grade, Grader


def grade_replies(
    grader: Grader, replies: Sequence[str], problems: Sequence[Problem], finished: Sequence[bool], prompt: PromptConfig
) -> list[Grade]:
    grades = grader.grade(replies, problems)
    if prompt.answer_format == "boxed":
        return grades
    # A bare answer that was cut off is like a box that never closed: "12" may have been on its way to "125".
    answers = [reply.removeprefix(prompt.reply_start).strip().removesuffix(".").strip() for reply in replies]
    boxes = [f"\\boxed{{{answer}}}" if ended else "" for answer, ended in zip(answers, finished, strict=True)]
    return [
        replace(strict, correct=strict.correct and strict.answer == answer, lenient=strict.lenient or loose.lenient)
        for strict, loose, answer in zip(grader.grade(boxes, problems), grades, answers, strict=True)
    ]


def answer_text(problem: Problem, prompt: PromptConfig) -> str:
    """The shortest right continuation of `prompt.reply_start`."""
    if prompt.reply_start.endswith("\\boxed{"):
        return f"{problem.answer}}}"
    space = " " if prompt.reply_start[-1:].strip() else ""
    return f"{space}{problem.answer}." if prompt.answer_format == "bare" else f"{space}\\boxed{{{problem.answer}}}"
