"""Where a reply gives its answer: in the form that was asked for or, bare, as all that the model wrote."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest

from grpo_jax.data.answer_forms import FORMS
from grpo_jax.data.problem import Problem
from grpo_jax.data.prompts import PromptConfig
from grpo_jax.grading.grader import Grade, Grader


def grade_replies(
    grader: Grader,
    replies: Sequence[str],
    problems: Sequence[Problem],
    finished: Sequence[bool],
    prompt: PromptConfig,
    in_thinking: Sequence[bool] = (),
) -> list[Grade]:
    """`in_thinking` says of each reply whether its prompt left a <think> open."""
    replies = [
        "" if opened and not grader.counted(f"<think>{reply}") else reply
        for reply, opened in zip_longest(replies, in_thinking)
    ]
    if prompt.answer_format != "bare":
        return grader.grade(replies, problems, answer_format=prompt.answer_format, finished=finished)
    grades = grader.grade(replies, problems)
    # A bare answer that was cut off is like a box that never closed: "12" may have been on its way to "125".
    written = [grader.counted(reply.removeprefix(prompt.reply_start)) for reply in replies]
    answers = [text.strip().removesuffix(".").strip() for text in written]
    boxes = [f"\\boxed{{{answer}}}" if ended else "" for answer, ended in zip(answers, finished, strict=True)]
    return [
        replace(strict, correct=strict.correct and strict.answer == answer, lenient=strict.lenient or loose.lenient)
        for strict, loose, answer in zip(grader.grade(boxes, problems), grades, answers, strict=True)
    ]


def answer_text(problem: Problem, prompt: PromptConfig) -> str:
    """The shortest right continuation of `prompt.reply_start`."""
    start = prompt.reply_start
    space = " " if start[-1:].strip() else ""
    if prompt.answer_format == "bare":
        return f"{problem.answer}}}" if start.endswith("\\boxed{") else f"{space}{problem.answer}."
    form = FORMS[prompt.answer_format]
    answer = problem.answer if form.closing else " ".join(problem.answer.split())
    if start.rstrip(" ").endswith(form.opening.rstrip()):
        return f"{'' if form.closing else space}{answer}{form.closing}"
    new_line = "\n" if start[-1:] not in ("", "\n") else ""
    return f"{space if form.closing else new_line}{form.opening}{answer}{form.closing}"


def solution_text(problem: Problem, prompt: PromptConfig) -> str:
    """A worked solution ends in a box. Under another form the answer follows in that form, unless it is there."""
    if prompt.answer_format in ("boxed", "bare") or FORMS[prompt.answer_format].find(problem.solution, True):
        return problem.solution
    return f"{problem.solution.rstrip()}\n{answer_text(problem, prompt)}"
