import csv
import json
import re
import shutil
import subprocess
from dataclasses import replace

import pytest

from grpo_jax.errors import InputError
from grpo_jax.reporting import run_differences
from grpo_jax.reporting.report import ReportConfig
from grpo_jax.reporting.table import write_table
from grpo_jax.runs.arm_dir import ResultDir

PAPER = {"model": "Qwen/Qwen2.5-3B-Instruct", "benchmark": "gsm8k"}


@pytest.fixture(autouse=True)
def without_curves(monkeypatch):
    monkeypatch.setattr("grpo_jax.reporting.table.write_curves", lambda *_: False)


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


def test_the_latex_has_a_label_and_no_empty_column(tabulate):
    texts, _ = tabulate({})
    assert r"Benchmark & Model & Method & Seeds & Base & Standard & Oracle & OPG & Verdict \\" in texts["tex"]
    assert re.search(r"\\caption\{.*\}\n\\label\{tab:[A-Za-z0-9-]+\}", texts["tex"])
    texts, _ = tabulate({"oracle": None, "extra": {("grpo", "standard", 0.5): (0.4,)}})
    assert "{lllrrrr}\n\\toprule\nBenchmark & Model & Method & Seeds & Base & 50\\% & 100\\% \\\\" in texts["tex"]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="It needs TeX.")
def test_the_latex_compiles_whatever_the_names_hold(tabulate, tmp_path):
    tabulate(PAPER, {"benchmark": "[Über] *1", "model": "\\input{x}_1%&#$~^<|>", "oracle": (0.4,)})
    (tmp_path / "paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}\input{table}\end{document}"
    )
    subprocess.run(["pdflatex", "-halt-on-error", "-no-shell-escape", "paper"], cwd=tmp_path, check=True)
    assert r"\newlabel{tab:" in (tmp_path / "paper.aux").read_text()
    assert "Overfull" not in (tmp_path / "paper.log").read_text(errors="replace")


def test_names_stay_with_their_run_and_a_table_can_change_them(make_run, command, refusal, undrawn, tmp_path):
    first, second = (make_run(name=name, problems=10) for name in "ab")
    command("report", f"run_dir={first}", "names.benchmark=Sums", "names.oracle='On <test>'")
    printed = command("report", f"run_dir={first}", "names.model=Org/Small")
    assert "Org/Small on Sums" in printed and "On <test>" in printed
    assert "On &lt;test&gt;" in (first / "report.html").read_text()
    assert "grpo-oracle" in json.loads((first / "report.json").read_text())["accuracy"]

    table = (f"run_dir={tmp_path}", f"runs=[{first},{second}]")
    command("report", *table, "names.method=[Ours,Theirs]", "names.standard=RL")
    latex = (tmp_path / "table.tex").read_text()
    assert r"Base & RL & On \textless{}test\textgreater{} & OPG" in latex
    assert "\nSums & Org/Small & Ours &" in latex and "\narithmetic & tiny & Theirs &" in latex
    assert "has 3 names" in refusal("report", *table, "names.model=[A,B,C]")


def test_the_settings_that_differ_are_shown(tabulate, console):
    def config(run_dir, rate, **more):
        return {"config": {"run_dir": run_dir, "seeds": [0], "train": {"learning_rate": rate, "steps": 5}, **more}}

    texts, _ = tabulate(config("a", 1e-6), config("b", 3e-6, added_later=True))
    assert texts["md"].endswith("| --- | --- | --- |\n| train.learning\\_rate | 1e-06 | 3e-06 |\n")
    assert "3e-06" in console.file.getvalue()


def test_the_runs_curves_are_overlaid(tabulate, monkeypatch, tmp_path):
    figures, draw = [], run_differences.draw_curves
    monkeypatch.setattr("grpo_jax.reporting.table.write_curves", run_differences.write_curves)
    monkeypatch.setattr(run_differences, "draw_curves", lambda rows: figures.append(draw(rows)) or figures[0])
    tabulate({"oracle": (0.4, 0.8)}, {"oracle": (0.3, 0.5, 0.6), "model": "other"})
    standard, oracle = figures[0].axes
    assert len(standard.get_lines()) == 2
    assert [list(line.get_ydata()) for line in oracle.get_lines()] == [
        pytest.approx([0.2, 0.4, 0.8]),
        pytest.approx([0.2, 0.3, 0.5, 0.6]),
    ]
    assert (tmp_path / "curves.pdf").read_bytes().startswith(b"%PDF")


def test_runs_that_two_versions_of_the_grader_scored_are_named(make_run, console, tmp_path):
    folders = {version: make_run(name=f"run{version}", problems=10) for version in "12"}
    for version, folder in folders.items():
        for arm in folder.glob("arms/*/*"):
            result = ResultDir(arm).read_result()
            ResultDir(arm).write_result(replace(result, scoring=replace(result.scoring, grader=version)))
    for chosen, is_said in (("12", True), ("2", False)):
        write_table([folders[version] for version in chosen], tmp_path, ReportConfig(), console)
        assert ("run2 by version 2" in (tmp_path / "table.md").read_text()) == is_said
