"""The benchmark's figures, for the terminal."""

from collections.abc import Mapping

from arithmetic import Figures, Machine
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


def describe_peer(peer: str, ratios: Figures) -> str:
    return (
        f"Against {peer}: {1 / ratios['time']:.2f}× as fast less compilation ({1 / ratios['time_per_token']:.2f}× a "
        f"token), {1 / ratios['raw_time']:.2f}× raw, in {ratios['memory']:.0%} of its memory."
    )


def describe_scale(ratios: Figures) -> str:
    return (
        f"Against step: {ratios['time']:.2f}× the time less compilation ({ratios['time_per_token']:.2f}× a token), "
        f"{ratios['raw_time']:.2f}× raw, and {ratios['memory']:.2f}× the memory."
    )


def describe_restart(delays: Figures) -> str:
    return (
        f"The second start's raw first step is {delays['behind_steady']:+.1f} s from a steady step, "
        f"{delays['behind_steady_at_equal_tokens']:+.1f} s from a steady step scaled to its tokens, and "
        f"{delays['behind_first_less_compilation']:+.1f} s from the first start's first step less compilation."
    )
