import ast
import re
from collections import Counter, defaultdict
from pathlib import Path

import pytest

from grpo_jax.errors import InputError
from grpo_jax.stress.counterfactual.generator import FAMILIES, LEVELS, generate_pairs
from grpo_jax.stress.counterfactual.pair_files import check_pairs
from tests.stress import second_solver
from tests.stress.second_solver import NoAnswerError, readings

RULE_WORDS = r"\d+|five|six|seven|eight|nine|ten|plus|minus|times|addition|subtraction|multiplication|division"


def generate(count, families=FAMILIES, levels=LEVELS, seed=0):
    return generate_pairs(count=count, families=families, levels=levels, seed=seed)


@pytest.fixture(scope="module")
def pairs():
    return generate(10_000)


def test_a_second_solver_finds_each_answer_and_no_other_reading(pairs):
    assert len(pairs) == 10_000
    for pair in pairs:
        assert readings(pair.changed.question) == {pair.changed.answer}, pair
        assert readings(pair.ordinary.question) == {pair.ordinary.answer} == {pair.recited}, pair
        assert pair.changed.answer != pair.recited


def test_the_second_solver_shares_no_code():
    nodes = list(ast.walk(ast.parse(Path(second_solver.__file__).read_text(encoding="utf-8"))))
    modules = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    modules |= {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    assert modules == {"itertools", "re", "fractions"}


@pytest.mark.parametrize(
    ("question", "answers"),
    [
        ("Do operations in this order: addition, then multiplication. What is 2 + 3 * 4?", {"20"}),
        ("Do operations in this order: addition, then subtraction. What is 9 - 3 - 2?", {"4", "8"}),
        ("Do operations in this order: addition, then subtraction. What is 2 + 3 * 4?", {"14", "20"}),
        ("Here x + y means x times y. What is 2 + 3 - 1?", {"4", "5"}),
        ("In base seven, what is 5 + 4?", {"12", "9"}),
        ("A week has 5 days. Today is day 3. Which day is 2 days after today?", {"0", "5"}),
        ("Every hour has 50 minutes. How long is it from 5 minutes past 1 to 5 minutes past 2?", {"50", "650"}),
        ("A triangle's angles sum to 360 degrees. The first is 10 degrees and the second is 20 degrees.", set()),
    ],
)
def test_the_second_solver_sees_what_a_wording_leaves_open(question, answers):
    assert readings(question) == answers


@pytest.mark.parametrize(
    "question",
    [
        "Do operations in this order: subtraction, then multiplication. What is 4 * 2 - 3?",
        "Do operations in this order: addition, then division. What is 4 / 2 + 3?",
        "In base five, what is 7 + 1? Answer in base five.",
        "This clock has 8 hours, numbered from 1, and 1 follows the last. It shows 9 now. What did it show 1 hour ago?",
        "Every hour has 40 minutes. How long is it from 45 minutes past 1 to 5 minutes past 2 on the same morning?",
    ],
)
def test_the_second_solver_refuses_doubtful_steps(question):
    with pytest.raises(NoAnswerError):
        readings(question)


def test_twins_differ_only_in_the_rule(pairs):
    for pair in pairs:
        changed, ordinary = (re.findall(r"\w+|\S", problem.question) for problem in (pair.changed, pair.ordinary))
        swaps = {words for words in zip(changed, ordinary, strict=True) if words[0] != words[1]}
        assert swaps and all(re.fullmatch(RULE_WORDS, word) for words in swaps for word in words), pair
        if pair.family not in ("order", "operator"):
            ((_, constant),) = swaps
            usual = {"base": ["ten"], "triangle": ["180"], "calendar": ["7" if "week" in ordinary else "12"]}
            assert [constant] == usual.get(pair.family, ["12" if "clock" in ordinary else "60"]), pair


def test_the_recited_answer_is_what_python_makes_of_the_expression(pairs):
    with_expressions = [pair for pair in pairs if pair.family in ("order", "base", "operator")]
    assert len(with_expressions) > 4_000
    for pair in with_expressions:
        expression = second_solver.EXPRESSION.search(pair.changed.question)[1]
        assert eval(expression.replace("^", "**")) == pytest.approx(int(pair.recited)), pair


def test_the_grader_tells_every_answer_from_the_recited_one(pairs, grader):
    check_pairs(pairs, grader)
    grades = grader.grade([f"\\boxed{{{pair.recited}}}" for pair in pairs], [pair.changed for pair in pairs])
    assert not any(grade.lenient for grade in grades)


def test_pairs_are_distinct_short_and_shared_equally(pairs):
    problems = [problem for pair in pairs for problem in (pair.changed, pair.ordinary)]
    assert len({problem.question for problem in problems}) == len({problem.id for problem in problems}) == 20_000
    assert all(re.fullmatch(r"0|[1-9]\d{0,2}", problem.answer) and len(problem.question) < 260 for problem in problems)
    shares = Counter((pair.family, pair.level) for pair in pairs)
    assert len(shares) == 18 and set(shares.values()) == {555, 556}
    for pair in pairs:
        assert (pair.changed.id, pair.ordinary.id) == (f"{pair.id}/changed", f"{pair.id}/ordinary")
        assert pair.level == pair.changed.level == pair.ordinary.level


def test_each_kind_has_several_wordings_and_no_answer_to_guess(pairs):
    kinds = defaultdict(list)
    for pair in pairs:
        kinds[pair.family, pair.level].append(pair.changed)
    for problems in kinds.values():
        assert len({problem.question[:4] if problem.question[:2] != "A " else "A" for problem in problems}) >= 3
        assert max(Counter(problem.answer for problem in problems).values()) < 0.25 * len(problems)


def test_pesamd_is_among_the_orders(pairs):
    order = "parentheses, then exponents, then subtraction, then addition, then multiplication, then division"
    assert any(order in pair.changed.question for pair in pairs)


def test_the_seed_decides_and_a_higher_count_adds_to_the_end(pairs):
    assert generate(40) == pairs[:40] != generate(40, seed=1)
    assert generate(40, families=[*reversed(FAMILIES), "base"], levels=[3, 1, 2, 1]) == pairs[:40]
    assert generate(3, ["clock"], [2]) == [pair for pair in pairs if (pair.family, pair.level) == ("clock", 2)][:3]


def test_every_pair_can_be_drawn_and_no_more():
    assert len({pair.ordinary.question for pair in generate(595, ["triangle"], [1], seed=7)}) == 595
    with pytest.raises(InputError, match="triangle has 595 pairs at level 1, and its share of 596 is 596"):
        generate(596, ["triangle"], [1])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((5, ["bases"]), "no counterfactual family 'bases'. .* order, base"),
        ((5, "base"), "Give a list"),
        ((5, []), "Give a list"),
        ((5, FAMILIES, [4]), "no counterfactual level 4. .* 1, 2, 3"),
        ((5, FAMILIES, []), "Give a list"),
        ((0,), "At least one"),
        ((10**12,), "more than 10,000 for each family and level"),
    ],
)
def test_bad_requests_are_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        generate(*arguments)
