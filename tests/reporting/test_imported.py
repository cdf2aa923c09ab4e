import json
from dataclasses import replace

import pytest

from grpo_jax.data.prompts import PromptConfig
from grpo_jax.data.splits import DataConfig
from grpo_jax.errors import InputError
from grpo_jax.reporting.report import ReportConfig
from grpo_jax.runs.arm_dir import ResultDir
from grpo_jax.runs.imported import import_predictions
from grpo_jax.runs.prediction_files import read_predictions
from grpo_jax.runs.prediction_grading import PredictionGrader
from grpo_jax.runs.run_dir import RunDir
from grpo_jax.study.report import write_report

TABLE = "id,correct\n007,1\n7,0\nNA,0\nd,0\n"
BETTER = "id,correct\nd,1\nNA,0\n7,0\n007,1\n"


def harness_log(right, *, filters=("none",), metrics=("exact_match",), **changes):
    """Rows in the layout of lm-evaluation-harness 0.4.13; only the last filter and metric score anything."""
    rows = [
        {
            "doc_id": index,
            "doc": {"question": f"What is {index} + 1?", "answer": str(index + 1)},
            "target": str(index + 1),
            "arguments": {"gen_args_0": {"arg_0": f"Q: {index} + 1\nA:", "arg_1": {"temperature": 0.0}}},
            "resps": [[" It is 1."]],
            "filtered_resps": ["1"],
            "filter": name,
            "metrics": list(metrics),
            "doc_hash": f"d{index}",
            "prompt_hash": f"p{index}",
            "target_hash": f"t{index}",
            **{metric: float(index < right and (name, metric) == (filters[-1], metrics[-1])) for metric in metrics},
            **changes,
        }
        for name in filters
        for index in range(4)
    ]
    return "".join(json.dumps(row) + "\n" for row in rows)


@pytest.fixture
def write(tmp_path):
    def save(name, text):
        path = tmp_path / f"{name}.{'jsonl' if text.startswith('{') else 'csv'}"
        path.write_text(text, encoding="utf-8")
        return path

    return save


@pytest.fixture
def bring(tmp_path, write):
    def run(standard, oracle, **options):
        files = {"standard": [write("standard", standard)], "oracle": [write("oracle", oracle)]}
        import_predictions(tmp_path / "out", **{"base": None, "command": ["report"]} | files | options)
        return tmp_path / "out"

    return run


def test_plain_tables_give_a_report(bring, console):
    report = write_report(bring(TABLE, BETTER), ReportConfig(), console)
    assert report["opg"]["external"]["value"] == 0.5
    assert [example["id"] for example in report["disagreements"]["external"]["examples"]] == ["d"]
    assert report["verdict"]["external"]["label"] == "inconclusive"
    assert report["leakage"] is None


def test_our_own_records_give_the_same_figures_as_their_run(make_run, console, tmp_path):
    run_dir = make_run(problems=30, samples=2, noise=0.2, oracle=(0.8,))
    files = {arm: sorted(run_dir.glob(f"arms/*{arm}/*/predictions.jsonl")) for arm in ("base", "standard", "oracle")}
    import_predictions(tmp_path / "out", **files | {"base": files["base"][0]}, command=[])
    original, imported = (write_report(folder, ReportConfig(), console) for folder in (run_dir, tmp_path / "out"))
    assert imported["opg"]["external"]["low"] == original["opg"]["grpo"]["low"]
    assert imported["gain"]["external-oracle"] == original["gain"]["grpo-oracle"]

    result = ResultDir(files["oracle"][1].parent).read_result()
    ResultDir(files["oracle"][1].parent).write_result(replace(result, scoring=replace(result.scoring, grader="choice")))
    with pytest.raises(InputError, match=r"seed1/predictions\.jsonl .* differ in grader"):
        import_predictions(tmp_path / "other", **files | {"base": None}, command=[])


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffMy results\r\n\r\nProblem ID;Is Correct\r\na;TRUE\r\nb;FALSE\r\n",
        "correct\tid\n1,0\ta\n0E+00\tb\n",
        '{"id": "a", "correct": true}\n{"id": "b", "correct": 0}\n',
    ],
)
def test_tables_are_read_as_people_save_them(write, text):
    assert [(r.id, r.correct) for r in read_predictions(write("mine", text)).records] == [("a", True), ("b", False)]


def test_a_sample_column_gives_several_samples_a_problem(write):
    assert read_predictions(write("mine", "id,sample,correct\na,1,1\na,2,0\n")).samples == 2


def test_steps_are_read_as_spreadsheets_write_them(write):
    file = read_predictions(write("mine", "id,step,correct\na,1.50E+03,1\na,500.0,0\n"))
    assert [one.step for one in (*file.earlier, file)] == [500, 1500]


def jsonl(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


@pytest.mark.parametrize("asked", [{"prompt": "2 + 2?"}, {"messages": [{"role": "user", "content": "2 + 2?"}]}])
def test_replies_to_written_prompts_are_read_unchanged_and_ungraded(write, asked):
    request = {**asked, "max_tokens": 9, "temperature": 1.0, "top_p": 1.0, "stop": ["\n"]}
    replies = [("a", " 4 \n", "stop"), ("a", "It is", "length"), ("b", "", "stop")]
    rows = [
        {"id": key, **request, "seed": seed, "response": text, "finish_reason": reason}
        for seed, (key, text, reason) in enumerate(replies)
    ]
    file = read_predictions(write("mine", jsonl(rows)))
    assert [(r.id, r.sample, r.response, r.cut_off) for r in file.records] == [
        ("a", 0, " 4 \n", False),
        ("a", 1, "It is", True),
        ("b", 0, "", False),
    ]
    silent = read_predictions(write("silent", jsonl(rows[2:])))
    assert (file.graded, silent.graded, silent.has_responses) == (False, False, True)


@pytest.mark.parametrize(
    ("scores", "verdicts"),
    [
        ([{"score": 1.0, "acc": True}, {"score": -1.0, "acc": False}], [True, False]),
        ([{"score": 1.0}, {"score": 0.0}], [True, False]),
        ([{"score": 1.0}, {"score": 0.1}], None),
    ],
)
def test_verls_verdicts_are_read_and_a_partial_score_is_none(write, scores, verdicts):
    rows = [{"input": f"user\n{n}?", "output": "#### 4", "gts": "4", "step": 5, **one} for n, one in enumerate(scores)]
    file = read_predictions(write("verl", jsonl(rows)))
    assert ([r.correct for r in file.records] if file.graded else None) == verdicts
    assert (file.step, file.columns["question"], file.columns["answer"]) == (5, ["input"], ["gts"])


@pytest.mark.parametrize("other_id", [False, True])
def test_predictions_with_idx_are_matched_by_it_and_not_by_place(bring, write, other_id):
    rows = [{"idx": n, "question": f"Add 10 to {n}.", "answer": 10 + n} for n in (2, 0, 1)]
    rows[0]["idx"] = 2.0
    test = write("test", jsonl(row | ({"id": place} if other_id else {}) for place, row in enumerate(rows)))
    replies = jsonl({"idx": n, "response": f"\\boxed{{{10 + n}}}"} for n in range(3))
    run_dir = bring(replies, replies, data=DataConfig(name="files", test=str(test)))
    assert {one.id: one.answer for one in RunDir(run_dir).read_problems("test")} == {"0": "10", "1": "11", "2": "12"}


@pytest.mark.parametrize(("form", "reply"), [("answer_line", "Answer: {}<|eot_id|>"), ("hashes", "#### {}</s>")])
def test_a_logged_end_token_is_no_part_of_the_answer(bring, form, reply):
    replies = jsonl({"id": n, "gold": 10 + n, "response": reply.format(10)} for n in range(2))
    run_dir = bring(replies, replies, grading=PredictionGrader(prompt=PromptConfig(answer_format=form)))
    (stored,) = run_dir.glob("arms/*oracle/*/predictions.jsonl")
    assert [record.correct for record in read_predictions(stored).records] == [True, False]


def test_responses_are_graded_only_in_the_form_that_their_prompts_ask_for(bring):
    replies = jsonl([{"input": "Close { ( in <answer> tags.", "output": "<answer>) }</answer>", "gts": ") }"}])
    with pytest.raises(InputError, match=r"prompt\.answer_format=tags"):
        bring(replies, replies)
    run_dir = bring(replies, replies, grading=PredictionGrader(prompt=PromptConfig(answer_format="tags")))
    (stored,) = run_dir.glob("arms/*oracle/*/predictions.jsonl")
    assert read_predictions(stored).records[0].correct


def test_bare_ids_that_could_count_from_0_or_1_are_not_matched(bring, write):
    test = write("test", jsonl({"question": f"Add 10 to {n}.", "answer": 10 + n} for n in range(4)))
    with pytest.raises(InputError, match="from 0 or from 1"):
        bring(*["id,correct\n1,1\n2,0\n"] * 2, data=DataConfig(name="files", test=str(test)))


def test_a_harness_log_is_read_with_the_chosen_filter_and_metric(bring, console):
    layout = {"filters": ("strict", "flexible"), "metrics": ("acc", "Acc_Norm")}
    run_dir = bring(harness_log(1, **layout), harness_log(4, **layout), filter="flexible", metric="Acc_Norm")
    report = write_report(run_dir, ReportConfig(), console)
    assert report["opg"]["external"]["value"] == 0.75
    example = report["disagreements"]["external"]["examples"][0]
    assert (example["question"], example["responses"]["external-oracle"]["response"]) == ("What is 1 + 1?", " It is 1.")


def test_a_log_that_names_no_filter_is_read_by_the_filters_place(write):
    rows = map(json.loads, harness_log(3, filters=("strict", "flexible")).splitlines())
    lines = [json.dumps({key: row[key] for key in row if key not in ("filter", "metrics")}) + "\n" for row in rows]
    path = write("older", "".join(lines))
    for unknown in (None, "strict", "3"):
        with pytest.raises(InputError, match=r"one unnamed row for each filter.*predictions\.filter=2"):
            read_predictions(path, filter=unknown)
    assert [sum(r.correct for r in read_predictions(path, filter=place).records) for place in "12"] == [0, 3]
    with pytest.raises(InputError, match="cut short: doc_id 3 has 1 of the 2 rows"):
        read_predictions(write("cut", "".join(lines[:-1])), filter="1")


def test_log_likelihoods_are_not_taken_for_responses(write):
    log = harness_log(1, resps=[[["-1.5", "False"]], [["-0.2", "True"]]])
    assert {record.response for record in read_predictions(write("choices", log)).records} == {""}


@pytest.mark.parametrize(
    ("standard", "oracle", "cause"),
    [
        (TABLE, TABLE.replace("d,0\n", ""), "is cut short or holds fewer problems: it lacks 1 of the 4"),
        (TABLE, TABLE.replace("d,0", "e,0"), "holds other problems"),
        (TABLE, TABLE + "7,1\n", "has 2 samples of id '7' and .* has 1"),
        (TABLE, "id,seed,correct\na,0,1\na,1,1\n", "row 3: id 'a' repeats row 2 with another seed"),
        (TABLE, "id,question,correct\na,One?,1\na,Two?,1\n", "row 3: id 'a' repeats row 2 with another question"),
        (TABLE, "id,step,correct\na,500,1\na,1.000,1\n", "row 3: step is '1.000'"),
        (TABLE, 'id,step,correct\na,"1,500",1\n', "row 2: step is '1,500'"),
        (TABLE, '{"id": "a", "response": "1"}\n{"id": "b"}\n', "row 2: the response is missing"),
        (TABLE, "id,step,correct\na,early,1\na,late,1\n", "row 2: step is 'early'"),
        (TABLE, '{"id": "a", "score": 0.5}\n', "one named correct"),
        (TABLE, "id;gold;response\na;1,125;x\n", "row 2: the answer 1,125 is ambiguous"),
        (TABLE, "id,gold,response\na,02-Jan,x\n", "row 2: .*a spreadsheet has damaged it"),
        (TABLE, TABLE.replace("d,0", "d,0.5"), "row 5: correct is '0.5'"),
        (TABLE, TABLE.replace("d,0", "d,"), "row 5: correct is empty"),
        (TABLE, TABLE.replace("d,0", ",0"), "row 5 has no id"),
        (TABLE, "id,correct\n", "has no predictions"),
        ("id,correct\na,1\na,1\nb,1\nb,1\n", "id,correct\na,1\na,1\nb,1\n", "has 1 sample of id 'b'.*cut short"),
        ("id,correct\na,1\n", "id,sample,correct\na,0,1\na,1,1\n", "2 samples of id 'a'"),
        ("id,gold,correct\na,1,1\n", "id,gold,correct\na,2,1\n", "gold answer of id 'a'"),
        (TABLE, '{"id": "a", "set": "test", "format_version": 99}\n', "format version 99"),
        (harness_log(1), harness_log(1)[:-30], "row 4: not valid JSON"),
        (harness_log(1), harness_log(1, filters=("a", "b")), "several filters: 'a', 'b'.*predictions.filter"),
        (harness_log(1), harness_log(1, metrics=("a", "b")), "several metrics: 'a', 'b'.*predictions.metric"),
        (harness_log(1), harness_log(1, metrics=("acc",)), "grader"),
        (harness_log(1), harness_log(1, doc_hash="x"), "problem of id '0'"),
        (harness_log(1), harness_log(1, prompt_hash="x"), "prompt of id '0'"),
        (harness_log(1), harness_log(1).replace('"temperature": 0.0', '"temperature": 1.0'), "decoding"),
    ],
    ids=lambda text: text[:24],
)
def test_a_faulty_file_is_named_with_the_cause_and_nothing_is_written(bring, tmp_path, standard, oracle, cause):
    with pytest.raises(InputError, match=rf"oracle\.\w+.*{cause}"):
        bring(standard, oracle)
    assert not (tmp_path / "out").exists()


def test_one_file_cannot_pass_for_two_seeds(write, tmp_path):
    path = write("mine", TABLE)
    with pytest.raises(InputError, match="twice"):
        import_predictions(tmp_path / "out", standard=[path, path], oracle=[path], base=None, command=[])


def test_an_import_can_be_repeated_but_never_replaces_another_run(bring, make_run, write):
    run_dir = bring(TABLE, BETTER)
    assert bring(TABLE, BETTER) == run_dir
    with pytest.raises(InputError, match="already holds a different run"):
        bring(BETTER, TABLE)
    files = [write("mine", TABLE)]
    with pytest.raises(InputError, match="already holds a different run"):
        import_predictions(make_run(problems=5), standard=files, oracle=files, base=None, command=[])
