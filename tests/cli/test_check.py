from grpo_jax.models.source import ModelFiles


def files(tmp_path, train, test):
    for name, text in (("train", train), ("test", test)):
        (tmp_path / f"{name}.csv").write_text(text)
    return ["data=files", f"data.train={tmp_path / 'train.csv'}", f"data.test={tmp_path / 'test.csv'}"]


def test_it_shows_what_was_read_and_loads_no_weights(command, tiny_model, tmp_path, monkeypatch):
    monkeypatch.delattr(ModelFiles, "weight_files")
    train = f"Question;Answer;Level\nWhat is 1+1?;2;1\nwhat is 1 + 1?;2;1\n{'Long. ' * 200};007;\n"
    test = "question,answer\n[red]Two\x1b[2J and two?,4\nWhat is 1+1?,2\n"
    output = command("check", f"model.path={tiny_model}", *files(tmp_path, train, test))
    for line in (
        "train: 3 problems",
        "…  →  007",
        "Levels: 1: 2, none: 1",
        "Repeats of an earlier problem: 1 (2)",
        "Over 1,024 tokens, and so not trained on: 1 (3)",
        "repeat a train problem: 1 (2)",
        "<|im_start|>user\n[red]Two",
    ):
        assert line in output
    assert "\x1b" not in output


def test_it_fails_where_a_run_would(refusal, tiny_model, tmp_path):
    data = files(tmp_path, "question,answer\na,1\n", "question,answer\nb,\\frac{1\n")
    assert "1 test answers cannot be graded" in refusal("check", f"model.path={tiny_model}", *data)


def test_with_the_users_grader_no_answers_are_needed_and_no_box_is_asked_for(command, tiny_model, write):
    rows = write("rows.jsonl", '{"prompt": "Say 1.", "nums": [1, 2]}')
    own = ["data=files", f"data.test={rows}", "grading.function=tests.rewards:parity_grader"]
    shown = command("check", f"model.path={tiny_model}", *own)
    assert "1: Say 1.  {'nums': [1, 2]}" in shown and "boxed" not in shown


def test_it_and_train_stop_for_prompts_that_ask_for_another_form(command, refusal, tiny_model, tmp_path):
    rows = "question,answer\nPut the sum of 1 and 2 after ####,3\n"
    arguments = [f"model.path={tiny_model}", *files(tmp_path, rows, rows)]
    assert "prompt.answer_format=hashes" in refusal("check", *arguments)
    assert "prompt.answer_format=hashes" in refusal("train", *arguments, "study=single", "dry_run=true")
    shown = command("check", *arguments, "prompt.answer_format=hashes")
    assert "prompt.answer_format" not in shown and "boxed" not in shown


def test_it_shows_which_column_became_what_and_names_bad_rows_once(command, refusal, tiny_model, write):
    rows = write(
        "rows.csv", "Facts,Stem,Up,Down,Key,Topic\nIt rose.,Which way?,up,down,0,air\nIt fell.,Which?,up,down,5,"
    )
    columns = ["data.columns.question=[facts,stem]", "data.columns.choices=[Up,Down]", "data.columns.answer=key"]
    keys = [f"model.path={tiny_model}", "data=files", f"data.test={rows}", *columns, "data.first_index=0"]
    assert "1 test rows cannot be read" in refusal("check", *keys)
    shown = command("check", *keys, "data.skip_bad_rows=true")
    for line in ("question ← Facts, Stem", "choices ← Up, Down", "answer ← Key", "unread: Topic", "(2 choices)  →  A"):
        assert line in shown
    assert shown.count("row 3: the answer 5") == 1
