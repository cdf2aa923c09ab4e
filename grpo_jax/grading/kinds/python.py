"""Rewrites Python's and SymPy's notation as LaTeX. It is parsed, and never evaluated."""

import ast
import re
from decimal import Decimal
from typing import NoReturn

from grpo_jax.grading.kinds.decoration import GREEK, is_copied

_MODULE = re.compile(r"\b(?:math|np|numpy|sp|sympy)\.(?=[a-zA-Z])")
_FUNCTIONS = {name: name for name in ("sin", "cos", "tan", "cot", "sec", "csc", "sinh", "cosh", "tanh", "ln")} | {
    f"{prefix}{name}": f"arc{name}" for prefix in ("a", "arc") for name in ("sin", "cos", "tan")
}
_FORMS = {
    ("sqrt", 1): "\\sqrt{{{}}}",
    ("cbrt", 1): "\\sqrt[3]{{{}}}",
    ("exp", 1): "e^{{{}}}",
    ("abs", 1): "|{}|",
    ("Abs", 1): "|{}|",
    ("factorial", 1): "({})!",
    ("floor", 1): "\\lfloor {}\\rfloor ",
    ("ceil", 1): "\\lceil {}\\rceil ",
    ("ceiling", 1): "\\lceil {}\\rceil ",
    ("log2", 1): "\\log_{{2}}({})",
    ("log10", 1): "\\log_{{10}}({})",
    ("log", 2): "\\log_{{{1}}}({0})",
    ("pow", 2): "({})^{{{}}}",
    ("Rational", 2): "\\frac{{{}}}{{{}}}",
    ("Fraction", 2): "\\frac{{{}}}{{{}}}",
    ("binomial", 2): "\\binom{{{}}}{{{}}}",
    ("comb", 2): "\\binom{{{}}}{{{}}}",
    ("Eq", 2): "{}={}",
    **{(name, 1): f"\\{command}({{}})" for name, command in _FUNCTIONS.items()},
}
_CONSTANTS = {"pi": r"\pi ", "oo": r"\infty ", "inf": r"\infty "} | {name: f"\\{name} " for name in GREEK.values()}
_CALLED = "|".join({"log", *(name for name, _ in _FORMS)})
_SIGN_OF_PYTHON = re.compile(rf"\*|(?<![\\a-zA-Z])(?:(?:{_CALLED})\(|(?:oo|inf)\b)")
_PLAIN_TEXT = re.compile(r"(?!.*\d,\d{3})[a-zA-Z0-9_ .,+\-*/()\[\]]+")
_RELATION = re.compile(r"([=<>]|\\[lgn]e )")
_UNWRITTEN_PRODUCT = re.compile(r"(?<![\w.])([\d.]+) ?(?![eE][-+]?\d)(?=[a-zA-Z(])|(\)) ?(?=[\w(])")


def as_latex(answer: str, gold: str, question: str) -> bool | tuple[str, str]:
    """Returns both texts as LaTeX, or False for a calculation that was copied from the question."""
    written = _written(answer, other=gold)
    gold = _written(gold, other=answer)
    # Rewritten, an expression that was copied from the question would no longer be found there.
    if written != answer and gold.lstrip("-").isdigit() and is_copied(answer, question):
        return False
    return written, gold


def _written(text: str, *, other: str) -> str:
    if not _SIGN_OF_PYTHON.search(text):
        return text
    # Tidying has already made LaTeX of some of it.
    source = re.sub(r"\\(sqrt|pi)\b", r"\1", text).translate(str.maketrans({"{": "(", "}": ")", "^": "**"}))
    source = _UNWRITTEN_PRODUCT.sub(r"\1\2*", _MODULE.sub("", source))
    parts = _RELATION.split(source)
    if not all(map(_PLAIN_TEXT.fullmatch, parts[::2])):
        return text
    try:
        return "".join(part if index % 2 else _side(part.strip(), other) for index, part in enumerate(parts)).strip()
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return text


def _side(source: str, other: str) -> str:
    def latex(node: ast.expr) -> str:
        match node:
            case ast.Constant(value=int() | float() as value) if not isinstance(value, bool):
                return f"{Decimal(repr(value)):f}" if abs(value) < 1e300 else _refuse()
            case ast.Name(id=name):
                return _name(name, other)
            case ast.UnaryOp(op=ast.USub() | ast.UAdd() as sign, operand=operand):
                return ("-" if isinstance(sign, ast.USub) else "") + factor(operand)
            case ast.BinOp(op=ast.Add()):
                return f"{latex(node.left)}+{latex(node.right) if _is_sum(node.right) else factor(node.right)}"
            case ast.BinOp(op=ast.Sub()):
                return f"{latex(node.left)}-{factor(node.right)}"
            case ast.BinOp(left=ast.Constant(), op=ast.Mult(), right=ast.Name(id="I")):
                return latex(node.left) + latex(node.right)  # To the algebra, the i of 2i is not a lone i.
            case ast.BinOp(op=ast.Mult()):
                left = factor(node.left) if _is_sum(node.left) else latex(node.left)
                return f"{left}\\cdot {factor(node.right)}"
            case ast.BinOp(op=ast.Div()):
                return f"\\frac{{{latex(node.left)}}}{{{latex(node.right)}}}"
            case ast.BinOp(op=ast.Pow()):
                is_simple = isinstance(node.left, ast.Constant | ast.Name)
                return f"{latex(node.left) if is_simple else f'({latex(node.left)})'}^{{{latex(node.right)}}}"
            case ast.Call(func=ast.Name(id="log"), args=[argument], keywords=[]):
                # Python's is the natural logarithm, which is also what a \log beside it will mean.
                command = "log" if re.search(r"\\log(?!_)", other) else "ln"
                return f"\\{command}({latex(argument)})"
            case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]) if (name, len(arguments)) in _FORMS:
                return _FORMS[name, len(arguments)].format(*map(latex, arguments))
            case ast.Call(func=ast.Name(id="f" | "g" | "h" as name), args=arguments, keywords=[]):
                return f"{name}({','.join(map(latex, arguments))})"
            case ast.Tuple(elts=items) | ast.List(elts=items):
                written = source[node.col_offset : node.end_col_offset]
                is_bare = items and items[0].col_offset == node.col_offset
                listed = ", ".join(map(latex, items))
                return (
                    listed
                    if is_bare or written[0] + written[-1] not in ("()", "[]")
                    else written[0] + listed + written[-1]
                )
        return _refuse()

    def factor(node: ast.expr) -> str:
        return f"({latex(node)})" if _is_sum(node) or isinstance(node, ast.UnaryOp) else latex(node)

    return latex(ast.parse(source, mode="eval").body)


def _name(name: str, other: str) -> str:
    if name in _CONSTANTS:
        return _CONSTANTS[name]
    if name in ("E", "I") and name not in other:
        return name.lower()
    letter = re.fullmatch(r"([a-zA-Z])(?:_?(\d+)|_([a-z]))?", name) or _refuse()
    return f"{letter[1]}_{{{letter[2] or letter[3]}}}" if len(name) > 1 else name


def _is_sum(node: ast.expr) -> bool:
    return isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub)


def _refuse() -> NoReturn:
    raise ValueError("This is not an expression of mathematics.")
