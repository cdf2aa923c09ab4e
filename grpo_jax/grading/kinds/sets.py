"""Sets of real numbers, however they are written, as unions of intervals."""

import re

from grpo_jax.data.notation import COMMANDS, spelling
from grpo_jax.grading.comparison import is_quoted
from grpo_jax.grading.kinds.symbols import spaced_text

_VARIABLE = r"(?:[a-zA-Z]|\\(?:theta|alpha|beta|lambda|omega|phi))"
_REALS = r"(?:\\mathbb ?\{R\}|\\mathbb R|R)"
_BAR = r"(?:\\middle ?)?(?:\||:|\\mid|\\vert|\\colon)"
_BUILDER = re.compile(rf"\\?\{{ ?({_VARIABLE}) ?(?:\\in ?{_REALS} ?)?{_BAR} ?(.+?) ?\\?\}}")
_ALL_BUT = re.compile(rf"{_REALS} ?(?:\\setminus|\\backslash|-) ?\\\{{([^,]+)\\\}}")
_MEMBER = re.compile(rf"({_VARIABLE}) ?\\in(?![a-z]) ?(.+)")
_SIGN_OF_A_SET = re.compile(rf"\{{[^{{}}]*(?:\{{R\}} ?)?{_BAR}|\\in(?![a-z])|\\mathbb|[<>]|\\[lgn]e(?![a-z])")
_OR = re.compile(r",? ?(?:(?<![a-z])or(?![a-z])|\\lor|\\vee) ?")
_AND = re.compile(r" ?(?:,? ?(?<![a-z])and(?![a-z])|,|\\land|\\wedge) ?")
_RELATION = re.compile(r" ?(<|>|\\[lgn]e(?![a-z])) ?")
_INTERVAL = re.compile(r"[(\[][^,]+,[^,]+[)\]]")
_TURNED = {"<": ">", ">": "<", r"\le": r"\ge", r"\ge": r"\le", r"\ne": r"\ne"}


def as_intervals(answer: str, gold: str, question: str) -> bool | tuple[str, str]:
    """Only where both are such sets: algebra takes the interval (1,2) for the list 1, 2."""
    if not (_SIGN_OF_A_SET.search(answer) or _SIGN_OF_A_SET.search(gold)):
        return answer, gold
    if _with_one_bar(answer) == _with_one_bar(gold):
        return True
    ours, theirs = _read(answer), _read(gold)
    if ours is None or theirs is None or is_quoted(answer, question):
        return answer, gold
    if ours[0] and theirs[0] and ours[0] != theirs[0]:
        return False
    return ours[1], theirs[1]


def is_interval(text: str) -> bool:
    """Or a union of intervals, in any notation."""
    return _read(text) is not None


def _with_one_bar(text: str) -> str:
    return spelling(re.sub(_BAR, "|", text) if text.startswith("\\{") else text)


def _read(text: str) -> tuple[str | None, str] | None:
    """The variable, unless the set binds its own or has none, and the intervals."""
    text = spaced_text(text)
    variable = None
    if member := _MEMBER.fullmatch(text):
        variable, text = member.groups()
    if re.fullmatch(_REALS, text) and text != "R":
        return variable, r"(-\infty,\infty)"
    if point := _ALL_BUT.fullmatch(text):
        return variable, rf"(-\infty,{point[1]})\cup({point[1]},\infty)"
    pieces = [piece.strip() for piece in text.split(r"\cup")]
    if all(map(_INTERVAL.fullmatch, pieces)):
        return variable, r"\cup".join(pieces).replace(r"+\infty", r"\infty")
    if all(builders := [_BUILDER.fullmatch(piece) for piece in pieces]):
        conditions = [(found[1], found[2]) for found in builders if found]
    elif len(letters := set(re.findall("[a-zA-Z]", COMMANDS.sub("", _AND.sub(",", _OR.sub(",", text)))))) == 1:
        # A comma outside a set's braces may as well mean "or".
        if member or "," in _OR.sub("", text):
            return None
        variable = letters.pop()
        conditions = [(variable, text)]
    else:
        return None
    intervals = [_interval(part, name) for name, condition in conditions for part in _OR.split(condition)]
    return (variable, r"\cup".join(filter(None, intervals))) if all(intervals) else None


def _interval(condition: str, variable: str) -> str | None:
    """What at most one lower and one upper bound leave, or all but one point."""
    bounds = []
    for chain in _AND.split(condition):
        if re.fullmatch(rf"{re.escape(variable)} ?\\in ?{_REALS}", chain):
            continue
        parts = _RELATION.split(chain.strip())
        if len(parts) == 1:
            return None
        for left, relation, right in zip(parts[::2], parts[1::2], parts[2::2], strict=False):
            if right == variable:
                left, relation, right = right, _TURNED[relation], left
            if left != variable or not right or re.search(rf"[=|]|{re.escape(variable)}", COMMANDS.sub("", right)):
                return None
            bounds.append((relation, right))
    if len(bounds) == 1 and bounds[0][0] == r"\ne":
        return rf"(-\infty,{bounds[0][1]})\cup({bounds[0][1]},\infty)"
    lower = [("(" if relation == ">" else "[") + end for relation, end in bounds if relation in (">", r"\ge")]
    upper = [end + (")" if relation == "<" else "]") for relation, end in bounds if relation in ("<", r"\le")]
    if len(lower) > 1 or len(upper) > 1 or len(lower) + len(upper) != len(bounds):
        return None
    return ",".join([*(lower or [r"(-\infty"]), *(upper or [r"\infty)"])])
