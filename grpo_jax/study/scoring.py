"""A model's records on a set of problems."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import replace

from grpo_jax.data.problem import Problem
from grpo_jax.data.prompts import as_chat
from grpo_jax.grading.grader import GRADER_VERSION
from grpo_jax.models.decoder import Decoder
from grpo_jax.runs.fields import identifying
from grpo_jax.runs.records import Record, Scoring
from grpo_jax.runs.store import problems_fingerprint
from grpo_jax.runtime.storage import fingerprint
from grpo_jax.sampling.responder import Responder
from grpo_jax.study.settings import Settings

PROBLEMS_AT_ONCE = 2048


def describe_scoring(problems: Sequence[Problem], responder: Responder, settings: Settings) -> Scoring:
    prompt = responder.prompt.settled(asks_for_box=True)
    template = responder.tokenizer.render(
        as_chat(Problem(id="", question=""), replace(prompt, instruction="")), raw=prompt.raw
    )
    return Scoring(
        problems=problems_fingerprint(problems),
        problem_count=len(problems),
        samples=settings.evaluation.samples,
        prompt=identifying(prompt) | {"chat_template": fingerprint(template)},
        decoding=identifying(settings.scoring_decoding) | {"dtype": responder.sampler.hardware.dtype},
        grader=GRADER_VERSION,
    )


def score(
    decoder: Decoder,
    problems: Sequence[Problem],
    responder: Responder,
    settings: Settings,
    *,
    step: int,
    seed: int,
    on_completion: Callable[[], None],
) -> list[Record]:
    records: dict[str, list[Record]] = {}
    # By length, so that the few long prompts do not set the cache's size for all.
    by_length = sorted(problems, key=lambda problem: len(problem.question))
    for start in range(0, len(problems), PROBLEMS_AT_ONCE):
        chunk = by_length[start : start + PROBLEMS_AT_ONCE]
        noise = [(seed, step, zlib.crc32(problem.id.encode()), 1) for problem in chunk]
        samples = settings.evaluation.samples
        for group in responder.respond(decoder, chunk, noise, settings.scoring_decoding, samples, on_completion):
            problem = group[0].problem
            records[problem.id] = [
                Record(
                    set="test",
                    step=step,
                    id=problem.id,
                    sample=sample,
                    response=response.text,
                    gold=problem.answer,
                    correct=response.grade.correct,
                    lenient=response.grade.lenient,
                    cut_off=response.cut_off,
                    timed_out=response.grade.timed_out,
                    tokens=len(response.completion.token_ids),
                )
                for sample, response in enumerate(group)
            ]
    return [record for problem in problems for record in records[problem.id]]
