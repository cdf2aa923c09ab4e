import csv

import pytest

from grpo_jax.errors import InputError
from grpo_jax.reporting.report import ReportConfig
from grpo_jax.reporting.table import write_table

PAPER = {"model": "Qwen/Qwen2.5-3B-Instruct", "benchmark": "gsm8k"}


@pytest.fixture
def tabulate(make_run, console, tmp_path):
    def run(*runs):
        folders = [
            make_run(name=f"run{index}", **{"problems": 50, "noise": 0, "oracle": (0.8,)} | options)
            for index, options in enumerate(runs)
        ]
        write_table(folders, tmp_path, ReportConfig(), console)
        texts = {suffix: (tmp_path / f"table.{suffix}").read_text() for suffix in ("md", "tex", "csv")}
        return texts, list(csv.DictReader(texts["csv"].splitlines()))

    return run


def test_runs_become_rows_with_the_published_figures_beside_them(tabulate):
    texts, (grpo, sft) = tabulate(PAPER | {"extra": {("grpo", "standard", 0.1): (0.4,)}}, PAPER | {"algorithm": "sft"})
    assert [grpo[column] for column in ("Base", "10%", "20%", "100%", "Oracle", "OPG", "OPG published")] == [
        *("20.00", "40.00", "", "60.00", "80.00", "25.00", "1.07")
    ]
    assert (sft["Method"], sft["OPG published"], sft["Oracle published"]) == ("SFT", "4.75", "")
    assert "| GSM8K | Qwen2.5-3B-Instruct | GRPO | 3 | 20.00 (83.02) | 40.00 (82.95) | - |" in texts["md"]
    assert "& 60.00 (87.04) & 80.00 (87.98) &" in texts["tex"]
    assert all("project page" in text for text in texts.values())


@pytest.mark.parametrize(
    "difference",
    [
        {"model": "Qwen/Qwen2.5-0.5B-Instruct"},
        {"benchmark": "math500"},
        {"config": {"data": {"test_size": 50}}},
        {"config": {"data": {"train_size": 50}}},
        {"config": {"data": {"leak": 0.5}}},
        {"config": {"algo": {"name": "dapo"}}},
    ],
)
def test_a_run_unlike_the_papers_gets_no_published_figure(tabulate, difference):
    texts, (row,) = tabulate(PAPER | difference)
    assert row["OPG published"] == ""
    assert "project page" not in texts["md"]


def test_runs_with_the_same_labels_are_told_apart_by_folder(tabulate):
    _, rows = tabulate({}, {})
    assert [row["Method"][-5:] for row in rows] == ["run0)", "run1)"]


def test_a_name_stays_text_in_every_format(tabulate, console):
    texts, (row,) = tabulate({"model": "=cmd()|<b>\\input{x}_1%;@y\n[red]"})
    assert row["Model"] == "'=cmd()|<b>\\input{x}_1%;'@y [red]"
    assert r"=cmd()\|&lt;b>\\input{x}\_1%;@y \[red\]" in texts["md"]
    assert r"=cmd()\textbar{}\textless{}b\textgreater{}\textbackslash{}input\{x\}\_1\%;@y {[}red{]}" in texts["tex"]
    assert "[red]" in console.file.getvalue()


def test_a_folder_that_is_no_run_is_refused_before_anything_is_written(make_run, console, tmp_path):
    with pytest.raises(InputError, match="absent is not a run folder"):
        write_table([make_run(problems=5), tmp_path / "absent"], tmp_path / "out", ReportConfig(), console)
    assert not (tmp_path / "out").exists()
