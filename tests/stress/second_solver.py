"""A solver for the generated counterfactual questions that reads only their text, and imports nothing from grpo_jax.

It counts, steps and searches where the generator uses formulas. `readings` gives the answer under every convention that
the text does not settle, so a question is unambiguous when there is exactly one.
"""

import itertools
import re
from fractions import Fraction

SIGNS = {"addition": "+", "subtraction": "-", "multiplication": "*", "division": "/"}
WORDS = {"plus": "+", "minus": "-", "times": "*"}
BASES = ("two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")
EXPRESSION = re.compile(r"(?:[Ww]hat is|Evaluate|Find) ([-+*/^() \d]+)[?.,]")


class NoAnswerError(Exception):
    """The question, or one reading of it, has no answer."""


def readings(question):
    for cue, solver in [
        ("triangle", _triangle),
        (r"\bbase\b", _base),
        (" means ", _redefined),
        ("order", _order),
        ("Today is", _weekday),
        ("clock", _dial),
        ("minutes past", _elapsed),
    ]:
        if re.search(cue, question):
            return set(solver(question))
    return set(_conversion(question))


def _the_one(pattern, text):
    found = {tuple(filter(None, match.groups())) for match in re.finditer(pattern, text)}
    if len(found) != 1:
        raise NoAnswerError(f"{len(found)} different matches of {pattern!r} in {text!r}")
    (groups,) = found
    return groups if len(groups) > 1 else groups[0]


def _groupings(tokens):
    """Every way to bracket the tokens, as a number or (left, sign, right); written brackets stay, as a 1-tuple."""
    depths = list(itertools.accumulate((token == "(") - (token == ")") for token in tokens))
    splits = [at for at, token in enumerate(tokens) if token in "+-*/^" and depths[at] == 0]
    if not splits:
        return [(inner,) for inner in _groupings(tokens[1:-1])] if tokens[0] == "(" else tokens
    return [
        (left, tokens[at], right)
        for at in splits
        for left, right in itertools.product(_groupings(tokens[:at]), _groupings(tokens[at + 1 :]))
    ]


def _trees(question):
    return _groupings(re.findall(r"\d+|\S", _the_one(EXPRESSION, question)))


def _value(tree, meanings, number=Fraction):
    """Refuses a negative or fractional step, on which readers would differ."""
    if isinstance(tree, str):
        return number(tree)
    if len(tree) == 1:
        return _value(tree[0], meanings, number)
    a, sign, b = _value(tree[0], meanings, number), meanings.get(tree[1], tree[1]), _value(tree[2], meanings, number)
    if sign == "/" and b == 0:
        raise NoAnswerError(f"{tree} divides by zero")
    result = {"+": a.__add__, "-": a.__sub__, "*": a.__mul__, "/": a.__truediv__, "^": a.__pow__}[sign](b)
    if result < 0 or result.denominator != 1:
        raise NoAnswerError(f"{tree} is {result}")
    return result


def _obeys(tree, stated):
    """No operation is done before one that the text puts earlier. What the text does not order may go either way."""
    if isinstance(tree, str):
        return True
    for child in tree[::2]:
        both_ranked = (
            len(tree) == 3 and isinstance(child, tuple) and len(child) == 3 and {tree[1], child[1]} <= {*stated}
        )
        if (both_ranked and stated.index(child[1]) > stated.index(tree[1])) or not _obeys(child, stated):
            return False
    return True


def _order(question):
    names = _the_one(r"(?:order:|operations is) ([a-z, ]+)\.", question).split(", then ")
    if "(" in question and names[0] != "parentheses":
        raise NoAnswerError("the order does not begin with parentheses")
    stated = [{**SIGNS, "exponents": "^"}[name] for name in names if name != "parentheses"]
    return [str(_value(tree, {})) for tree in _trees(question) if _obeys(tree, stated)]


def _redefined(question):
    """No precedence is assumed: a redefined sign might keep its own or take that of its meaning."""
    meanings = {sign: WORDS[word] for sign, word in re.findall(r"x (\S) y means x (\w+) y", question)}
    return [str(_value(tree, meanings)) for tree in _trees(question)]


def _odometer(base):
    """The numerals of 0, 1, 2, ... in a base, by counting."""
    return ["".join(digits).lstrip("0") or "0" for digits in itertools.product("0123456789"[:base], repeat=4)]


ODOMETERS = {name: _odometer(base) for base, name in enumerate(BASES, start=2)}


def _base(question):
    numerals = ODOMETERS[_the_one(r"base (\w+)", question)]

    def number(numeral):
        if numeral not in numerals:
            raise NoAnswerError(f"{numeral} is no numeral of the base")
        return Fraction(numerals.index(numeral))

    says_answer_base = re.search(r"Answer in base|your answer, are in base|digits, in base", question)
    for tree in _trees(question):
        value = int(_value(tree, {}, number))
        yield numerals[value]
        if not says_answer_base:
            yield str(value)


def _triangle(question):
    total = int(_the_one(r"(?:sum to|add up to|total) (\d+) degrees", question))
    clause = r" is (\d+) degrees( more than (?:(\d+) times )?the third)?"
    clauses = [re.search(name + clause, question).groups() for name in ("first", "second")]
    known = [(int(degrees), int(times or 1) if relative else 0) for degrees, relative, times in clauses]
    for third in range(1, 180):
        first, second = (degrees + times * third for degrees, times in known)
        if first + second + third == total and 0 < first < 180 and 0 < second < 180:
            yield str(third)


def _walk(question, size, start, steps):
    """Steps one place at a time round 1..size, and round 0..size-1 too unless the text says where the count begins."""
    says_start = re.search(r"from (?:day )?1\b|\b1 to \d", question)
    says_wrap = re.search(r"1 follows|again at day 1|then 1 again|1 comes after", question)
    for first in [1] if says_start and says_wrap else [0, 1]:
        places = list(range(first, first + size))
        if start not in places:
            raise NoAnswerError(f"{start} is not among {places}")
        while places[0] != start:
            places.append(places.pop(0))
        for _ in range(abs(steps)):
            places = places[1:] + places[:1] if steps > 0 else places[-1:] + places[:-1]
        yield str(places[0])


def _weekday(question):
    size = int(_the_one(r"has (\d+) days|1 to (?:day )?(\d+)|comes after day (\d+)", question))
    if "Lesson 1 is today" in question:
        interval, lesson = _the_one(r"each lesson is (\d+) days after the one before.* lesson (\d+) on", question)
        steps = sum(int(interval) for _ in range(2, int(lesson) + 1))
    else:
        days, when = _the_one(r"(\d+) days (after|before) today", question)
        steps = int(days) if when == "after" else -int(days)
    return _walk(question, size, int(_the_one(r"Today is day (\d+)", question)), steps)


def _dial(question):
    size = int(_the_one(r"has (\d+) hours|1 to (\d+)|1 follows (\d+)", question))
    hours, when = _the_one(r"(\d+) hours? (from now|ago)", question)
    steps = int(hours) if when == "from now" else -int(hours)
    return _walk(question, size, int(_the_one(r"shows (\d+) now", question)), steps)


def _unit(question):
    """The whole, its part, how many parts make it, and the rest of the question."""
    stated = re.match(r"(?:Every|Suppose that one) (?P<whole>\w+) (?:has|is) (?P<size>\d+) (?P<part>\w+)s\b", question)
    stated = stated or re.match(r"With (?P<size>\d+) (?P<part>\w+)s in each (?P<whole>\w+)", question)
    return stated["whole"], stated["part"], int(stated["size"]), question[stated.end() :]


def _elapsed(question):
    whole, part, size, rest = _unit(question)
    start, end = ((int(hour), int(minute)) for minute, hour in re.findall(r"(\d+) minutes past (\d+)", rest))
    morning = list(itertools.product(range(12), range(size)))
    if (whole, part) != ("hour", "minute") or start not in morning or end not in morning or end <= start:
        raise NoAnswerError(f"no time passes from {start} to {end}")
    minutes = len(morning[morning.index(start) : morning.index(end)])
    yield str(minutes)
    if "same morning" not in rest:
        yield str(minutes + len(morning))


def _conversion(question):
    whole, part, size, rest = _unit(question)
    if _the_one(r"(?:[Hh]ow many|number of) (\w+)s", rest) != part:
        raise NoAnswerError("the question asks for another unit")
    tally = ""
    for count, unit in re.findall(r"(\d+) ([a-z]+?)s?\b", rest):
        tally += {whole: "|" * size, part: "|"}[unit] * int(count)
    yield str(len(tally))
