"""What the text of a compiled program shows."""

import re


def gathered_shapes(text: str) -> set[tuple[int, ...]]:
    """Of the results of its all-gathers."""
    return _result_shapes(text, "all-gather(?:-start)?")


def sorts_rows_of(text: str, length: int) -> bool:
    """XLA sorts with its own operation or with a library's."""
    sorting = r"sort|topk|custom-call(?=.*custom_call_target=\"[^\"]*(?:[Ss]ort|[Tt]op_?[Kk]))"
    return any(max(shape) >= length for shape in _result_shapes(text, sorting))


def open_loops(text: str) -> int:
    """Those whose length the compiler does not know. A GPU waits for the host at each of their tests."""
    return sum("known_trip_count" not in line for line in text.splitlines() if " while(" in line)


def _result_shapes(text: str, operation: str) -> set[tuple[int, ...]]:
    results = re.findall(rf"^\s*(?:ROOT )?\S+ = (.*?) (?:{operation})\(", text, re.M)
    return {tuple(map(int, sizes.split(","))) for result in results for sizes in re.findall(r"\[([\d,]+)\]", result)}
