"""Takes the label off a value: the unit or noun that follows it, in brackets or not."""

import re
import unicodedata
from collections import Counter
from functools import lru_cache
from string import ascii_lowercase
from typing import NamedTuple

from grpo_jax.data.notation import COMMANDS, unwrap_text
from grpo_jax.grading.kinds.numbers import number

# Any words make a label but these, which doubt the value, bound it or change it.
HEDGE = re.compile(
    r"(?<![a-z\\])(?:or|not|but|then|else|otherwise|also|instead|if|when|unless|wait|actually|maybe|perhaps|possibly"
    r"|probably|unsure|guess|wrong|incorrect|или|не)(?![a-zа-я])|\\(?:vee|lor|wedge|land)(?![a-z])|[或不]",
    re.I,
)
_CHANGES_THE_VALUE = re.compile(
    r"\b(?:(?:ten|hundred|thousand|[a-z]+illion)(?:th)?s?|dozens?|lakhs?|crores?|mil|bn|halves|(?:third|fourth|fifth)s"
    r"|than|least|most|plus|minus|negative|factorial)\b|^(?:squared|cubed|doubled|halved|twice|no$)"
    r"|тыс|лион|лиард|млн|млрд|以[上下]|[多半負负만천억]"
)
# These may also be part of a noun, as in "third graders".
_MAY_CHANGE_THE_VALUE = re.compile(
    r"\b(?:and|root|half|third|fourth|fifth)\b|\b(?:zero|one|two|three|four|five|six|seven|eight|nine|eleven|twelve"
    r"|(?:twen|thir|four|for|fif|six|seven|eigh|nine)(?:teen|ty))\b(?!-)"
)

# Each entry is a symbol and then its names.
_METRIC = (
    "m meter metre, g gram, s second sec, A ampere amp, K kelvin, mol mole, Hz hertz, N newton, Pa pascal, J joule, "
    "W watt, C coulomb celsius centigrade, V volt, F farad fahrenheit, Ω ohm, S siemens, Wb weber, T tesla, H henry, "
    "L l liter litre, eV electronvolt, cal calorie, bar, Wh, Ah, M molar, rad radian, Bq, Gy, Sv, Da dalton"
)
_OTHERS = (
    "min minute, h hr hour, day, week, month, yr year, in inch inche, ft foot feet, yd yard, mi mile, lb pound, "
    "oz ounce, g gm, atm atmosphere, mmHg, torr, psi, dB decibel, rpm, ppm, amu, Å angstrom, AU, ly, ha hectare, hp, "
    "cd, lm, lx, gal gallon, sr, erg, kB KB, MB, GB, TB, USD usd dollar, cent, euro, am AM, pm PM, lightspeed"
)
_PREFIXES = "G giga, M mega, k kilo, h hecto, d deci, c centi, m milli, μ micro, n nano, p pico"
_SYMBOLS = {
    name: symbol for symbol, *names in map(str.split, f"{_METRIC}, {_OTHERS}".split(",")) for name in (symbol, *names)
} | {
    (long if len(name) > 2 and name != symbol else short) + name: short + symbol
    for symbol, *names in map(str.split, _METRIC.split(","))
    for name in (symbol, *names)
    for short, long in map(str.split, _PREFIXES.split(","))
    if short + name not in ("hm", "kT", "dA")
}
_NEVER_A_PRODUCT = {"kg", "km", "cm", "mm", "mL", "ft", "lb", "min", "sec", "mol", "mph"}
_SHORT_FORMS = {"mph": "mi/h", "kph": "km/h", "kmph": "km/h", "Nm": "N m", "cc": "cm^3", "per": "/"}

_UPRIGHT = re.compile(r"\\(?:text\w*|mathrm|mbox|operatorname|unit|si) ?\{([^{}]*)\}|\{\\rm ([^{}]*)\}")
_END_OF_VALUE = re.compile(r"(?:[\d})%]|\\pi)(?= ?(?:[^\W\d_]|[\\(\[]|\{\\rm))|[a-zA-Z](?= ?\\(?:text|mbox))")
_TOKEN = re.compile(r"(/)|([^\W\d_]+(?:['-][^\W\d_]+)*(?:\d(?= [a-z]))?)'?(?: ?\^(-?\d))?|[ ()\[\]*]|(.)")
_FUNCTION = re.compile(r"\\operatorname|(?<!of )(?<!of)\} ?\(?[a-zA-Z]\)?$")
_LONGEST_LABEL = 100
_FORMULA = re.compile(r"\$\$.+?\$\$|\$[^$]+\$(?!\d)|\\\(.+?\\\)|\\\[.+?\\\]")
_UPRIGHT_OR_RATE = re.compile(r"\\(?:text|mathrm|mbox) ?\{[^{}]*\}|(?<![a-zA-Z])[a-zA-Z]+/[sh]\b")
_UNIT_OR_ARTICLE = re.compile(
    r"(?:\d|\b[iI]n) [a-zA-Z]+(?!\.\w)(?:/[a-zA-Z]+)*|° ?[CF]|\w['’]\w|\b(?:[a-zA-Z]\.){2,}"
    r"|(?:^|(?<=[.!?:)] ))A(?= (?!(?:is|and|be|has|denotes|equals)\b)\w)",
    re.M,
)


class LabelledValue(NamedTuple):
    """A value, and the power of each unit in its label. `is_doubtful` says that the label may well be a variable."""

    value: str
    units: dict[str, int]
    is_doubtful: bool = False


def without_labels(answer: str, gold: str, question: str) -> bool | tuple[str, str]:
    """Returns the two values, or False where both have labels and their units differ."""
    ours, theirs = split_label(answer, question, is_gold=False), split_label(gold, question, is_gold=True)
    if ours and theirs:
        return ours.units == theirs.units and (ours.value, theirs.value)
    # Words that change the value stay, and their brackets do not.
    answer, gold = (re.sub(r"(?<=\d) \(([a-z ]{4,})\)$", r" \1", text) for text in (answer, gold))
    return (
        ours.value if ours and not ours.is_doubtful else answer,
        theirs.value if theirs and not theirs.is_doubtful else gold,
    )


@lru_cache(maxsize=4096)
def split_label(text: str, question: str, *, is_gold: bool) -> LabelledValue | None:
    """Splits a text where the longest label begins, if it ends in one."""
    if whole := _UPRIGHT.fullmatch(text):
        text = whole[whole.lastindex or 0].strip()
    for end in _END_OF_VALUE.finditer(text, max(0, len(text) - _LONGEST_LABEL)):
        value, written = unwrap_text(text[: end.end()]), text[end.end() :]
        label = _plain(written)
        units, words = _units(label), re.findall(r"[^\W\d_]+", label)
        if units is None or value.count("{") != value.count("}") or not re.search(r"[\d\\]", value):
            continue
        if _FUNCTION.search(written) and not all(map(_is_unit, words)):
            return None
        if _is_asked_for(label, question):
            return LabelledValue(value, units)
        if _changes_the_value(label, is_trusted=is_gold and label.startswith("(")):
            continue
        if _UPRIGHT.search(re.sub(r"\^\{.*?\}", "", written)):
            if all(len(word) > 1 or _is_unit(word) or _is_word(word) for word in words) or max(map(len, words)) > 3:
                return LabelledValue(value, units)
        elif number(value) is not None or re.fullmatch(r"\d\d?(?::\d\d)+", value):
            touches = written[0] != " "
            if not _is_product(words, units, question, touches=touches, in_brackets=label.startswith("(")):
                # Nothing but the question tells 5g from 2g, or in a gold answer 4 s from 4s.
                is_lone = not re.search(r"[a-zA-Z]{2}|[^a-zA-Z ()^\d]", label)
                is_unsaid = (touches and not _names(question, units)) or (is_gold and not question and label[0] != "(")
                return LabelledValue(value, units, is_lone and (is_unsaid or "frac" in value))
    return None


def _plain(label: str) -> str:
    """Writes a label without LaTeX."""
    text = re.sub(r"\\AA|\\mathring ?\{A\}", "Å", re.sub(r"\^\{ ?(-?\d) ?\}", r"^\1", label))
    for _ in range(2):
        text = _UPRIGHT.sub(r" \1\2 ", text)
    text = re.sub(r"\\frac ?\{([^{}]*)\}\{([^{}]*)\}", r"\1/\2", text).replace(r"\cdot", " ")
    text = re.sub(r"\\(?:text)?mu *(?=[a-zA-Z\\])", "μ", text)
    text = re.sub(r"(?:\b([kMG]) *)?\\Omega", r"\1Ω", text)
    text = re.sub(r"(?i)\b([ap])\. ?m\b", r"\1m", text)
    text = re.sub(r"(?<=eV) */ *c\b", "/lightspeed", text)
    return " ".join(re.sub(r"(?<=[^\W\d])\.|^ *-(?=[a-z]{3})", " ", text).split())


def _units(label: str) -> dict[str, int] | None:
    """Returns the power of each unit in a label, or None if it is not made of words. Nouns are passed over."""
    text = re.sub(r"\b(?:square|sq|(cubic|cu)) (\w+)", lambda m: f"{m[2]}^{3 if m[1] else 2}", label)
    text = re.sub(r" (?:squared|(cubed))\b", lambda m: f"^{3 if m[1] else 2}", text)
    text = re.sub(r"[a-zA-Z]+", lambda word: _SHORT_FORMS.get(word[0], word[0]), text)
    text = re.sub(r"(\w+)-(\w+)", lambda m: f"{m[1]} {m[2]}" if _symbol(m[1]) and _symbol(m[2]) else m[0], text)
    tokens = _TOKEN.findall(text)
    if any(stray for *_, stray in tokens) or not any(word for _, word, *_ in tokens):
        return None
    powers, sign = Counter[str](), 1
    for slash, word, exponent, _ in tokens:
        sign = -1 if slash else sign
        if symbol := _symbol(word):
            powers[symbol] += sign * int(exponent or 1)
    return dict(powers)


def _symbol(word: str) -> str | None:
    """Returns the symbol of a unit. Letter case matters in a symbol, and not in a name."""
    if word in _SYMBOLS or len(word) < 3:
        return _SYMBOLS.get(word)
    name = word.lower()
    return _SYMBOLS.get(name) or (_SYMBOLS.get(name[:-1]) if name.endswith("s") else None)


def _changes_the_value(label: str, *, is_trusted: bool) -> bool:
    """Says whether words are more than a label. Those that a gold answer puts in brackets are trusted to be a noun."""
    words = label.lower().strip("()[] ")
    suspects = words.rpartition(" ")[2] if is_trusted else words
    has_numeral = any(character.isnumeric() and not character.isascii() for character in words)
    return bool(
        has_numeral or HEDGE.search(words) or _CHANGES_THE_VALUE.search(words) or _MAY_CHANGE_THE_VALUE.search(suspects)
    )


def _is_asked_for(label: str, question: str) -> bool:
    """Says whether the question asks for this very label, as in "how many dozen" or "in millions"."""
    noun = re.escape(label.strip("()").removesuffix("s"))
    return len(noun) > 2 and bool(re.search(rf"\b(?:how many {noun}s?|in {noun}s)\b", question, re.I))


def _is_product(words: list[str], units: dict[str, int], question: str, *, touches: bool, in_brackets: bool) -> bool:
    """Says whether letters that no text command marks are variables."""
    if _NEVER_A_PRODUCT.intersection(words) and all(map(_is_unit, words)):
        return False
    letters, variables = set("".join(words)), _variables(question)
    if letters <= variables:
        return True
    if not all(map(_is_unit, words)):
        is_apart = not touches or in_brackets or not words[0].isascii()
        return not (is_apart and (all(map(_is_word, words)) or any(_is_word(word) and word[3:] for word in words)))
    if all(len(word) == 1 for word in words) and min(units.values()) > 0:
        # One variable is enough, since a question need not name the g of `3 m g`. No unit is the square of N or V.
        return bool(letters & variables) or any(symbol.isupper() and power > 1 for symbol, power in units.items())
    return touches and bool(letters & variables) and not _names(question, units)


def _is_unit(word: str) -> bool:
    return bool(_symbol(word)) or word in _SHORT_FORMS


def _is_word(letters: str) -> bool:
    """Tells a word, in any script, from a run of variables such as `xy`, `mgh` or `abc`."""
    has_vowel = bool(re.search(r"[aeiou]|[^\0-\x7f]", letters)) and letters not in ascii_lowercase
    return (len(letters) > 2 and has_vowel) or unicodedata.category(letters[0]) == "Lo"


def _names(question: str, units: dict[str, int]) -> bool:
    """Says whether the question speaks of all these units."""
    return set(units) <= set(map(_symbol, re.findall(r"[a-zA-Z]{2,}|(?<=\d )[a-zA-Z]\b", question)))


@lru_cache(maxsize=1024)
def _variables(question: str) -> set[str]:
    """Returns the letters of the question's formulas, and those that stand alone and are no unit or article."""
    text = _UPRIGHT_OR_RATE.sub(" ", question)
    formulas = COMMANDS.sub(" ", " ".join(_FORMULA.findall(text)))
    alone = re.findall(r"(?<![a-zA-Z\\])[a-zA-Z](?![a-zA-Z])", _UNIT_OR_ARTICLE.sub(" ", _FORMULA.sub("$", text)))
    return {*re.findall("[a-zA-Z]", formulas), *alone}
