"""The benchmark's figures, for the terminal."""

from collections.abc import Mapping

from arithmetic import Figures, Machine, Spreads
from rich import box
from rich.table import Table

ROWS = {
    "raw_seconds": ("Raw time, s", ",.1f"),
    "compile_seconds": ("  of which compilation", ",.1f"),
    "seconds": ("Time less compilation, s", ",.1f"),
    "sample_seconds": ("  of which sampling", ",.1f"),
    "update_seconds": ("  of which update", ",.1f"),
    "reference_seconds": ("Reference pass, raw s", ",.1f"),
    "gradient_seconds": ("Gradient, raw s", ",.1f"),
    "optimiser_seconds": ("Optimiser, raw s", ",.1f"),
    "completion_tokens": ("Completion tokens", ",.0f"),
    "tokens_per_second": ("Tokens a second", ",.1f"),
    "sampled_tokens_per_second": ("  in sampling", ",.1f"),
    "peak_gb": ("Peak memory, GB", ",.2f"),
    "product_share": ("Step, of the product limit", ".1%"),
    "update_product_share": ("Update, of the product limit", ".1%"),
    "sampling_product_share": ("Sampling, of the product limit", ".1%"),
    "sampling_bandwidth_share": ("Sampling, of the bandwidth limit", ".1%"),
}


def figure_table(columns: Mapping[str, Figures]) -> Table:
    table = Table("", *columns, box=box.SIMPLE_HEAD)
    for column in table.columns[1:]:
        column.justify = "right"
    for name, (label, style) in ROWS.items():
        if any(name in figures for figures in columns.values()):
            table.add_row(label, *(format(one[name], style) if name in one else "" for one in columns.values()))
    return table


def describe_machine(machine: Machine) -> str:
    return (
        f"Limits of {machine.device}: {machine.flops_per_second / 1e9:,.0f} GFLOP/s in {machine.dtype}, "
        f"{machine.bytes_per_second / 1e9:,.1f} GB/s."
    )


def describe_peer(peer: str, ratios: Spreads) -> str:
    fast = {name: _ranged(1 / middle, 1 / most, 1 / least) for name, (middle, least, most) in ratios.items()}
    return (
        f"Against {peer}: {fast['time']} as fast less compilation, {fast['time_per_token']} a token, and "
        f"{fast['raw_time']} raw, in {_ranged(*ratios['memory'])} its memory."
    )


def describe_scale(ratios: Spreads) -> str:
    times = {name: _ranged(*figures) for name, figures in ratios.items()}
    return (
        f"Against step: {times['time']} the time less compilation, {times['time_per_token']} a token, "
        f"{times['raw_time']} raw, and {times['memory']} the memory."
    )


def _ranged(middle: float, least: float, most: float) -> str:
    return f"{middle:.2f}× ({least:.2f} to {most:.2f})"


def describe_restart(delays: Figures) -> str:
    return (
        f"The second start's raw first step is {delays['behind_steady']:+.1f} s from a steady step, "
        f"{delays['behind_steady_at_equal_tokens']:+.1f} s from a steady step scaled to its tokens, and "
        f"{delays['behind_first_less_compilation']:+.1f} s from the first start's first step less compilation."
    )
