import re
from dataclasses import replace

import pytest

from grpo_jax.data.problem import Problem
from grpo_jax.errors import InputError
from grpo_jax.grading.grader import Grade, Grader
from grpo_jax.stress.counterfactual.pair import CounterfactualPair
from grpo_jax.stress.counterfactual.rewrites import WRITER, rewrite_pairs

PROBLEM = Problem(id="w", question="How many days are in 3 weeks?", answer="21", solution="3 * 7", level=2)
RULE = "<rule>Here a week has [BLANK] days.</rule>\n<ordinary>7</ordinary>\n<changed>9</changed>"


@pytest.fixture(scope="module")
def grader():
    with Grader(workers=1, timeout=30) as shared:
        yield shared


@pytest.fixture
def rewrite(endpoint, new_judge, grader):
    def run(rule=RULE, ordinary=("21",) * 3, changed=("27",) * 3, problem=PROBLEM, grader=grader, **options):
        def script(request):
            if request["system"] == WRITER:
                return rule
            answers = ordinary if "has 7 days" in request["user"] else changed
            answer = answers[int(re.search(r"solution number (\d)", request["user"])[1]) - 1]
            return "I cannot tell. Perhaps 27" if answer is None else f"So \\boxed{{{answer}}}."

        endpoint.script = script
        return rewrite_pairs([problem], new_judge(), grader, **{"solutions": 3} | options)

    return run


def test_a_confirmed_rewrite_is_kept_and_resumes(rewrite, endpoint):
    done = []
    pairs = rewrite(changed=("27", "27.0", "27 \\text{ days}"), on_done=lambda: done.append(1))
    changed, ordinary = (
        Problem(id=f"w/{side}", question=f"Here a week has {days} days.\n\n{PROBLEM.question}", answer=answer, level=2)
        for side, days, answer in (("changed", 9, "27"), ("ordinary", 7, "21"))
    )
    sides = {"changed": changed, "ordinary": ordinary}
    assert pairs == [
        CounterfactualPair(id="w", family="rewritten", **sides, recited="21", level=2, origin="model-written")
    ]
    assert done == [1]
    prompts = {request["system"] + request["user"] for request in endpoint.requests}
    assert len(prompts) == 7
    assert not any(re.search(r"\b2[17]\b", prompt) for prompt in prompts)

    assert rewrite(rule="gone") == pairs
    assert len(endpoint.requests) == 7


@pytest.mark.parametrize(
    ("replies", "requests"),
    [
        ({"changed": ("27", "27", "28")}, 7),
        ({"changed": ("27", None, "27")}, 6),
        ({"changed": (None,) * 3}, 5),
        ({"changed": ("21.0",) * 3}, 5),
        ({"changed": ("3 \\times 7",) * 3}, 5),
        ({"changed": ("\\text{many}",) * 3}, 5),
        ({"changed": ("\\text{no solution}",) * 3, "ordinary": ("x",) * 3, "problem": replace(PROBLEM, answer="x")}, 5),
        ({"ordinary": ("21", "21", "20")}, 4),
        ({"ordinary": ("20",) * 3}, 2),
        ({"changed": ("9",) * 3, "ordinary": ("7",) * 3, "problem": replace(PROBLEM, answer="7")}, 5),
        ({"rule": "<rule>none</rule>"}, 1),
        ({"rule": "banana"}, 3),
        ({"rule": RULE.replace("[BLANK]", "9")}, 3),
        ({"rule": RULE.replace("9", "7")}, 3),
        ({"rule": RULE + "<changed>8</changed>"}, 3),
    ],
)
def test_an_unconfirmed_rewrite_is_dropped_at_the_first_sign(replies, requests, rewrite, endpoint):
    assert rewrite(**replies) == []
    assert len(endpoint.requests) == requests


@pytest.mark.parametrize(("changed", "kept"), [(("(b)", "B", "27"), ["B"]), (("D",) * 3, []), (("21",) * 3, [])])
def test_a_choice_must_be_another_of_those_offered(changed, kept, rewrite):
    problem = replace(PROBLEM, answer="A", choices=("21", "27", "30"))
    assert [pair.changed.answer for pair in rewrite(problem=problem, changed=changed)] == kept


def test_a_comparison_that_times_out_is_no_difference(rewrite):
    class Slow:
        def grade(self, responses, problems):
            same = [problem.answer in response for response, problem in zip(responses, problems, strict=True)]
            return [Grade(correct=equal, lenient=equal, timed_out=not equal, answer=None) for equal in same]

    assert rewrite(grader=Slow()) == []


def test_an_echoed_key_reaches_no_pair(rewrite, key):
    assert rewrite(rule=RULE.replace("a week", f"{key} a week")) == []


def test_one_solution_is_no_agreement(rewrite):
    with pytest.raises(InputError, match="at least 2"):
        rewrite(solutions=1)
