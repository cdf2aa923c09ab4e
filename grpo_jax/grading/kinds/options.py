"""An option's letter beside its value, as in `(D) 24`, where the options are written into the question."""

import re

from grpo_jax.data.notation import spelling, tidy, unwrap_text

_LABEL = r"\\[a-z]+ ?\{ ?(?:\(([A-E])\)|([A-E])[.):]) ?\}|\(\\[a-z]+ ?\{([A-E])\}\)|\(([A-E])\)"
_LABELS = re.compile(_LABEL)
_LABEL_FIRST = re.compile(
    rf"(?:{_LABEL}|([A-E])[.):](?= )|\\textbf\{{([A-E])\}}(?= )|\\text(?:bf)?\{{\(([a-e])\) ?\}})"
    r"[.:]? ?+(?P<value>(?![+*/^=,]).+)"
)
_LABEL_LAST = re.compile(rf"(?P<value>.*[\d}}]) ?(?:{_LABEL})")
_ALL_TEXT = re.compile(r"\\text(?:bf)? ?\{([^{}]*)\}")


def without_labels(answer: str, gold: str, question: str) -> bool | tuple[str, str]:
    (letter, value), (gold_letter, gold_value) = _split(answer), _split(gold)
    if gold_letter and (alone := re.fullmatch(r"\(?([A-E])\)?", unwrap_text(answer))):
        return alone[1] == gold_letter
    if letter and (letter != gold_letter if gold_letter else _is_another_options(value, letter, question)):
        return False
    return value, gold_value


def _split(text: str) -> tuple[str | None, str]:
    inner = whole[1].strip() if (whole := _ALL_TEXT.fullmatch(text)) else text
    found = _LABEL_FIRST.fullmatch(inner) or (_LABEL_LAST.fullmatch(inner) if " " in inner else None)
    if not found or _LABELS.search(found["value"]) or not re.search(r"[\d\\]|[a-z]{3}", unwrap_text(found["value"])):
        return None, text
    return next(part for part in found.groups() if part and part != found["value"]).upper(), found["value"].strip()


def _is_another_options(value: str, letter: str, question: str) -> bool:
    text = tidy(question)
    labels = list(_LABELS.finditer(text))
    ends = [label.start() for label in labels[1:]] + [len(text)]
    holders = [
        label[label.lastindex or 0]
        for label, end in zip(labels, ends, strict=False)
        if spelling(text[label.end() : end].strip(" ,;")) == spelling(value)
    ]
    return bool(holders) and letter not in holders
