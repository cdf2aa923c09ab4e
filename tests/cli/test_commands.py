import pytest
from hydra import compose, initialize_config_dir
from omegaconf import OmegaConf

from grpo_jax.cli.command import register_defaults
from grpo_jax.models.source import ModelFiles
from grpo_jax.study import presets
from grpo_jax.study.schema import CONF, parse_config
from grpo_jax.study.settings import Settings, with_stress_tests
from grpo_jax.training.checkpoints import CheckpointConfig
from grpo_jax.training.checks import check_training_settings
from tests import runs


def settings_of(*overrides):
    register_defaults(with_stress_tests(Settings))
    with initialize_config_dir(str(CONF), version_base="1.3"):
        return parse_config(
            with_stress_tests(Settings), OmegaConf.to_container(compose("train", list(overrides)), resolve=True)
        )


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("+train.lrr=1", "There is no setting train.lrr"),
        ("train.learning_rat=1", "Did you mean train.learning_rate?"),
        ("steps=1", "train.steps?"),
        ("train.steps=many", "train.steps='many'"),
        ("train.steps=0", "train.steps must be above 0"),
        ("train.learning_rate=nan", "train.learning_rate"),
        ("seeds=3", "Write a list"),
        ("algo.group_size=1", "at least 2"),
        ("algo.kl_estimator=k1", "'k2', 'k3' or 'k3_ratio'"),
        ("algo.minibatches=3", "must divide"),
        ("sampling.temperature=0", "GRPO needs samples that differ"),
        ("evaluation.samples=4", "Greedy samples are all the same"),
        ("exp=quickstart", "+exp="),
        ("+exp=quikstart", "quickstart"),
        ("model.path=./nowhere", "is not a folder"),
        ("hardware.devices=99", "hardware.devices is 99"),
        ("distribution.bin_size=2", "A bin of 2 is too small"),
        ("difficulty.levels=[3]", "two or more"),
        ("distribution.test_embeddings=mine.npy", "Give both"),
        ("run_dir=s3://bucket/run", "not a URL"),
    ],
)
def test_a_mistake_gets_one_message_and_writes_nothing(argument, message, refusal, small_run, tmp_path):
    error = refusal("train", *small_run, argument)
    assert message in error and "Traceback" not in error
    assert not (tmp_path / "run").exists()


def test_a_users_experiment_is_used_unless_a_bundled_one_would_hide_it(command, refusal, small_run, tmp_path):
    (tmp_path / "mine/exp").mkdir(parents=True)
    for name in ("quickstart", "own"):
        (tmp_path / f"mine/exp/{name}.yaml").write_text("# @package _global_\nseeds: [7]\n")
    assert "Rename it" in refusal("train", "--config-dir", tmp_path / "mine", "+exp=quickstart", *small_run)
    command("train", "--config-dir", tmp_path / "mine", "+exp=own", *small_run)
    assert len(runs.rows(tmp_path / "run", seed=7)) == 2


def test_a_machine_far_too_small_is_told_before_any_weights_are_fetched(refusal, small_run, monkeypatch):
    monkeypatch.setattr("grpo_jax.runtime.hardware.host_memory", lambda: 2**16)
    monkeypatch.delattr(ModelFiles, "weight_files")
    message = refusal("train", *small_run)
    assert "needs about" in message and "lora.rank=16" in message and "+exp=quickstart" in message


@pytest.mark.parametrize("file", sorted(CONF.glob("*/*.yaml")), ids=lambda file: f"{file.parent.name}/{file.stem}")
def test_every_bundled_file_gives_valid_settings(file):
    group = file.parent.name
    choice = f"{'+' if group in ('exp', 'protocol') else ''}{group}={file.stem}"
    settings = settings_of(choice, *(["data.test=mine.csv"] if file.stem == "files" else []))
    check_training_settings(settings, settings.study.algorithms)
    assert group not in ("data", "algo", "study") or getattr(settings, group).name == file.stem


@pytest.mark.parametrize("benchmark", ["math", "gsm8k", "headqa", "deepscaler"])
def test_the_papers_presets_follow_its_protocol(benchmark):
    settings = settings_of(f"+exp=oracle_{benchmark}")
    assert (settings.model.path, settings.data.name) == ("Qwen/Qwen2.5-3B-Instruct", benchmark)
    assert (settings.train.epochs, settings.train.learning_rate, settings.study.budget) == (5, 1e-6, "epochs")
    assert (settings.algo.kl_coef, settings.algo.group_size, settings.algo.kl_estimator) == (0.01, 8, "k3")


@pytest.mark.parametrize("name", ["train", "evaluate", "report", "export", "fit", "check"])
def test_help_shows_an_example_and_the_settings(name, command, capsys):
    with pytest.raises(SystemExit) as stopped:
        command(name, "--help")
    output = capsys.readouterr().out
    assert not stopped.value.code and f"python -m grpo_jax.{name}" in output and "run_dir:" in output


@pytest.mark.parametrize("benchmark", ["math", "gsm8k", "headqa", "deepscaler"])
def test_the_table_presets_cover_the_papers_grid(benchmark):
    for size in (3, 7):
        settings = settings_of(f"+exp=table_{benchmark}_{size}b")
        assert (settings.model.path, settings.data.name) == (f"Qwen/Qwen2.5-{size}B-Instruct", benchmark)
        assert (settings.study.fractions, settings.study.algorithms) == ((0.1, 0.2, 0.5), ("grpo", "sft"))
        assert settings.run_dir == f"runs/table_{benchmark}_{size}b"


def test_a_large_model_is_not_started_on_a_cpu(refusal, monkeypatch):
    monkeypatch.setattr("grpo_jax.runtime.hardware.host_memory", lambda: 2**40)
    monkeypatch.delattr(ModelFiles, "_fetch")
    assert "JAX sees no accelerator" in refusal("train", "+exp=oracle_math")


def test_checkpoints_that_cannot_fit_are_refused_before_training(refusal, small_run, tmp_path, monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda _: type("Usage", (), {"free": 1000}))
    assert "checkpoint.keep_finished=false" in refusal("train", *small_run)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(("every", "keep", "keep_every"), [(2, 9, None), (1, 2, 2)])
def test_the_disk_check_counts_the_checkpoints_that_a_run_leaves(every, keep, keep_every, audited, tmp_path):
    retention = [
        f"checkpoint.every={every}",
        f"checkpoint.keep={keep}",
        f"checkpoint.keep_every={keep_every or 'null'}",
    ]
    audited("train.steps=5", *retention)
    left = list((tmp_path / "run").glob("**/checkpoints/*"))
    assert len(left) == CheckpointConfig(every=every, keep=keep, keep_every=keep_every).kept_after(5) == 3


@pytest.mark.parametrize("benchmark", ["math", "gsm8k", "headqa", "deepscaler"])
def test_the_papers_presets_run_to_a_report(benchmark, command, small_run, real_data, tmp_path, undrawn):
    few = ["study=opg", "seeds=[0]", "train.steps=1", "evaluation.curve_points=1"]
    command("train", f"+exp=oracle_{benchmark}", *small_run, *few, f"data.path={real_data}")
    report = runs.report(tmp_path / "run")
    assert (report["benchmark"], report["problems"], list(report["opg"])) == (benchmark, 4, ["grpo"])


@pytest.mark.parametrize(
    "keys",
    [
        {"+exp": "audit_quick"},
        {"+exp": "table_deepscaler_7b", "algo": "dapo", "hardware": "v6e-8", "algo.clip_high": 0.3},
        {"+exp": "difficulty_math", "study": "distribution", "model": "smollm2-135m"},
    ],
)
def test_python_composes_settings_as_hydra_does(keys):
    assert presets.compose(presets.flattened(keys)) == settings_of(*(f"{key}={value}" for key, value in keys.items()))
