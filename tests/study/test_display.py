import io

from rich.console import Console

from grpo_jax.study.display import Display

METRICS = {"reward": 0.25, "kl": 0.125, "tokens_per_second": 57.0, "step_seconds": 6.0}


def test_the_bar_shows_reward_kl_speed_and_time_left():
    screen = io.StringIO()
    display = Display(Console(file=screen, force_terminal=True, width=80))
    with display.training("grpo-standard", 0, 12) as show:
        show(1, METRICS)
        show(2, METRICS)
        with display.scoring("grpo-standard", 4) as advance:
            advance()
    for part in ("2/12", "reward 0.25", "KL 0.125", "57 tok/s", "0:00:"):
        assert part in screen.getvalue()


def test_markup_and_escape_codes_in_a_message_stay_text():
    screen = io.StringIO()
    Display(Console(file=screen, force_terminal=True)).say("[bold]id[/bold] \x1b[2J :smile:")
    assert screen.getvalue() == "[bold]id[/bold] \\x1b[2J :smile:\n"
