import io

from rich.console import Console

from grpo_jax.training.display import ProgressDisplay
from grpo_jax.training.step import StepLog

METRICS = {"reward": 0.25, "kl": 0.125, "tokens_per_second": 57.0, "step_seconds": 6.0}


def step(number, shown=()):
    return StepLog(number=number, metrics=METRICS, samples=[], shown=list(shown))


def test_the_bar_shows_reward_kl_speed_and_time_left():
    screen = io.StringIO()
    display = ProgressDisplay(Console(file=screen, force_terminal=True, force_interactive=True, width=80))
    with display.training("grpo-standard", 0, 12) as show:
        show(step(1))
        show(step(2))
        with display.scoring("grpo-standard", 4) as advance:
            advance()
    for part in ("2/12", "reward 0.25", "KL 0.125", "57 tok/s", "0:00:"):
        assert part in screen.getvalue()


def test_markup_and_escape_codes_in_a_message_stay_text():
    screen = io.StringIO()
    ProgressDisplay(Console(file=screen, force_terminal=True)).say("[bold]id[/bold] \x1b[2J :smile:")
    assert screen.getvalue() == "[bold]id[/bold] \\x1b[2J :smile:\n"


def test_the_best_and_worst_completions_are_shown_as_one_line_of_text_each():
    screen = io.StringIO()
    replies = {"[red]a\nb\x1b[2J": 1.0, "middling": 0.5, "c": 0.0}
    with ProgressDisplay(Console(file=screen)).training("arm", 0, 9) as show:
        show(step(1, [{"question": "q", "response": text, "reward": reward} for text, reward in replies.items()]))
    assert screen.getvalue().splitlines()[1:] == ["    prompt  q", "      1.00  [red]a b\\x1b[2J", "      0.00  c"]


def test_long_scoring_writes_a_line_a_minute_to_a_log_file(monkeypatch):
    log, clock = io.StringIO(), [0]
    monkeypatch.setattr("grpo_jax.training.display.time.monotonic", lambda: clock[0])
    with ProgressDisplay(Console(file=log)).scoring("base", 150) as advance:
        for clock[0], count in ((30, 0), (61, 0), (90, 5), (125, 7)):
            advance(count)
    assert log.getvalue().splitlines() == ["scoring base: 0/150 after 1 min", "scoring base: 12/150 after 2 min"]
