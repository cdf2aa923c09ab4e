"""A value with a unit of measure after it, or with a noun in brackets."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable
from functools import lru_cache
from string import ascii_lowercase
from typing import NamedTuple

from grpo_jax.data.notation import plain_number, split_unit, unwrap_text
from grpo_jax.grading.kinds.variables import as_product, letters_of, variables_of

_PREFIXES = {"G": "giga", "M": "mega", "k": "kilo", "h": "hecto", "d": "deci", "c": "centi", "m": "milli"} | {
    "μ": "micro",
    "n": "nano",
    "p": "pico",
}
# Each is a symbol, and then the names that it has.
_METRIC = (
    "m meter metre, g gram, s second sec, A ampere amp, K kelvin, mol mole, Hz hertz, N newton, Pa pascal, J joule, "
    "W watt, C coulomb celsius centigrade, V volt, F farad fahrenheit, Ω ohm, S siemens, Wb weber, T tesla, H henry, "
    "L l liter litre, eV electronvolt, cal calorie, bar, Wh, Ah, M molar, rad radian, Bq, Gy, Sv, Da dalton"
)
_OTHERS = (
    "min minute, h hr hour, day, yr year, in inch inche, ft foot feet, yd yard, mi mile, lb pound, oz ounce, "
    "atm atmosphere, mmHg, torr Torr, psi, dB decibel, rpm, ppm, amu, Å angstrom, AU, ly, ha hectare, hp, cd, lm, lx, "
    "gal gallon, sr, erg, kB KB, MB, GB, TB"
)
_UNITS = {
    name: symbol for symbol, *names in map(str.split, f"{_METRIC}, {_OTHERS}".split(",")) for name in (symbol, *names)
} | {
    (long if len(name) > 2 and name != symbol else short) + name: short + symbol
    for symbol, *names in map(str.split, _METRIC.split(","))
    for name in (symbol, *names)
    for short, long in _PREFIXES.items()
    if short + name not in ("pm", "hm", "cd", "kT", "dA")
}
_SHORT_FORMS = {"mph": "mi/h", "kph": "km/h", "kmph": "km/h", "Nm": "N m", "cc": "cm^3"}
_POWER_BEFORE, _POWER_AFTER = {"square": 2, "sq": 2, "cubic": 3, "cu": 3}, {"squared": 2, "cubed": 3}

_UPRIGHT = re.compile(r"\\(?:text(?:rm|normal|bf)?|mathrm|mbox|operatorname|unit|si) ?\{([^{}]*)\}|\{\\rm ([^{}]*)\}")
_END_OF_VALUE = re.compile(r"(?:[\d})]|\\pi)(?= ?(?:[a-zA-ZÅ\\]|\{\\rm))")
_TOKEN = re.compile(r"(/)|([a-zA-ZμΩÅ]+)\.?(?: ?\^(-?\d))?|[ ()*]|-(?=[a-zA-Z])|(.)")
_BRACKETED = re.compile(r"(.*?[\d}%])( ?)[(\[]([^()\[\]]*)[)\]]")
_WORDS = re.compile(r"[^\W\d_](?:[\w.'/-]| (?=[^\W\d]))*")
_HARMLESS_IN_A_NOUN = re.compile(r" (?:and|half|third|fourth|fifth|root)(?= )")
# 5kg has a unit, while 2t, 2mg and 2kT may well be products.
_MAY_TOUCH = re.compile(
    r"\\Omega|\\mu ?[a-zA-Z]|(?:kg|[cmk]m|m[lL]|[kMG]?Hz|k[JW]h?|k?Pa|ft|lbs?|min|mol|hrs?|mph|[a-z]{4,})\b"
)
_LONGEST_UNIT = 100


class _Quantity(NamedTuple):
    """`is_plain` says that nothing but its letters marks the unit as one."""

    value: str
    powers: dict[str, int]
    is_plain: bool


def without_units(answer: str, gold: str, question: str) -> bool | tuple[str, str]:
    if not (_quantity(answer) and _quantity(gold)):
        answer, gold = as_product(answer, question, is_gold=False), as_product(gold, question, is_gold=True)
    # In a response, brackets may as well hold a second guess or a doubt.
    answer = _unbracketed(answer, lambda words: words[-1].endswith("s") or words[-1] in f"{gold} {question}".lower())
    gold = _read_gold(gold, question if plain_number(answer) is not None else "")
    ours, theirs = _quantity(answer), _quantity(gold)
    if ours and theirs:
        return ours.powers == theirs.powers and (ours.value, theirs.value)
    if ours and _may_be_left_off(ours, answer, gold, question):
        return ours.value, gold
    if theirs and _may_be_left_off(theirs, gold, answer, question):
        return answer, theirs.value
    return answer, gold


def contradict(answer: str, gold: str) -> bool:
    ours, theirs = _quantity(answer), _quantity(gold)
    return bool(ours and theirs and ours.powers != theirs.powers)


def value_of(gold: str) -> str:
    quantity = _quantity(text := _read_gold(gold, ""))
    return quantity.value if quantity else text


def _unbracketed(text: str, is_noun: Callable[[list[str]], bool]) -> str:
    """`13 (kites)` as `13 \\text{ kites}`."""
    if not text.endswith((")", "]", ")}", "]}")) or not (found := _BRACKETED.fullmatch(unwrap_text(text))):
        return text
    value, space, label = found[1], found[2], found[3].strip()
    if plain_number(value.removesuffix("%")) is None and not re.fullmatch(r"\d\d?:\d\d", value):
        return text
    if label in ("%", "percent"):
        return f"{value}%"
    if space and (not label or _powers(label)):  # Tidying leaves nothing of ($) and (°).
        return f"{value} {label}".strip()
    words = re.findall("[a-z]+", unicodedata.normalize("NFKD", label).encode("ascii", "ignore").decode().lower())
    if "".join(words) in ("am", "pm"):
        return f"{value}\\text{{ {label}}}"
    if not (_WORDS.fullmatch(label) and any(len(word) > 2 and word not in ascii_lowercase for word in words)):
        return text
    return f"{value}\\text{{ {' '.join(words)}}}" if is_noun(words) else text


def _read_gold(gold: str, question: str) -> str:
    """A gold answer's noun is taken on trust. "Dozen" is no part of the value if the question asks how many dozen."""
    text = _unbracketed(gold, lambda _: True)
    if text == gold or not (noun := re.fullmatch(r"(.*)\\text\{ (.*)\}", text)):
        return text
    is_asked = re.search(rf"(?i)\b(?:many|in) {re.escape(noun[2])}\b", question)
    return noun[1] if is_asked else _HARMLESS_IN_A_NOUN.sub("", text)


@lru_cache(maxsize=4096)
def _quantity(text: str) -> _Quantity | None:
    if whole := _UPRIGHT.fullmatch(text):
        text = whole[whole.lastindex or 0].strip()
    for end in _END_OF_VALUE.finditer(text, max(0, len(text) - _LONGEST_UNIT)):
        value, unit = text[: end.end()], text[end.end() :]
        if value.count("{") != value.count("}") or not (powers := _powers(unit)):
            continue
        is_plain = not _UPRIGHT.search(re.sub(r"\^\{.*?\}", "", unit))
        if is_plain and _may_be_a_product(value, unit):
            return None
        value = unwrap_text(value)
        return _Quantity(value, powers, is_plain) if re.search(r"[\d\\]", value) else None
    return None


def _may_be_a_product(value: str, unit: str) -> bool:
    is_apart = unit[0] == " " or _MAY_TOUCH.match(unit)
    return not is_apart or plain_number(value) is None or "frac" in value or bool(re.search(r"[A-Z]\^\{\d", unit))


def _powers(unit: str) -> dict[str, int] | None:
    """The power of each unit, if the text is nothing but units."""
    text = re.sub(r"\\AA|\\mathring ?\{A\}", "Å", re.sub(r"\^\{ ?(-?\d) ?\}", r"^\1", unit))
    for _ in range(2):
        text = _UPRIGHT.sub(r" \1\2 ", text)
    text = re.sub(r"\\frac ?\{([^{}]*)\}\{([^{}]*)\}", r"\1/\2", text).replace(r"\cdot", " ")
    text = re.sub(r"\\(?:text)?mu *", "μ", re.sub(r"(?:\b([kMG]) *)?\\Omega", r"\1Ω", text))
    text = re.sub(r"[a-zA-Z]+", lambda word: _SHORT_FORMS.get(word[0], word[0]), " ".join(text.split()))
    powers, sign, power, last = Counter[str](), 1, 1, None
    for slash, word, exponent, stray in _TOKEN.findall(text):
        if slash or word == "per":
            sign = -1
        elif word in _POWER_BEFORE:
            power = _POWER_BEFORE[word]
        elif word in _POWER_AFTER and last:
            powers[last] += sign * (_POWER_AFTER[word] - 1)
        elif symbol := _symbol(word):
            powers[symbol] += sign * power * int(exponent or 1)
            power, last = 1, symbol
        elif stray or word not in ("", "degree", "degrees", "deg"):
            return None
    return dict(powers) if powers and power == 1 else None


def _symbol(word: str) -> str | None:
    """Letter case matters in a symbol, and not in a name."""
    if word in _UNITS or (len(word) < 4 and word not in ("lbs", "hrs", "yds", "yrs", "kgs", "Ohm")):
        return _UNITS.get(word)
    return _UNITS.get(word.lower()) or _UNITS.get(word.lower().removesuffix("s"))


def _may_be_left_off(quantity: _Quantity, text: str, other: str, question: str) -> bool:
    """Not where the other side has a noun of its own, nor where the letters may be a variable."""
    if split_unit(other)[0] != unwrap_text(other):
        return False
    if not quantity.is_plain:
        return True
    letters = letters_of(text.removeprefix(quantity.value))
    return not letters <= variables_of(question) and bool(re.search(r"\d", other))
