"""Time our GRPO step, TRL's and Tunix's in turn, each in its own process and environment, and print the ratios.

    python scripts/benchmark/run.py [CASE ...] [--data DIR | --random CONFIG_FOLDER] [--json FILE]

    step      4 prompts × 8 samples × 128 tokens: ours, TRL and Tunix
    restart   the first step of a second start with a warm compilation cache, against ours in step
    long      four times the tokens: ours and TRL
    sampling  eight times the prompts and twice the tokens, with no update: ours, transformers and llama.cpp
    scale     ten times the prompts, against ours in step

A case has several rounds, each on other questions and with the sides in the reverse of the last order.
Results go to standard output as they come, and whatever the sides print goes to standard error.
"""

import argparse
import json
import random
import sys
import tempfile
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import processes
import tables
from arithmetic import Figures, Machine, compare, medians, restart_delays, spread, step_figures
from rich.console import Console
from workload import Workload

from grpo_jax.data.splits import DataConfig, load_splits
from grpo_jax.errors import InputError, require
from grpo_jax.models.source import ModelFiles
from grpo_jax.models.tokenizer import Tokenizer
from grpo_jax.runtime.storage import write_json

FORMAT_VERSION = 2
SIDES = ("ours", *processes.ENVIRONMENT_OF)
# About those of GSM8K's questions in a chat template.
SYNTHETIC_PROMPT_TOKENS = (70, 130)


@dataclass(frozen=True, kw_only=True)
class Case:
    """`prompts` and `tokens` multiply the sizes of `step`."""

    peers: tuple[str, ...] = ()
    prompts: int = 1
    tokens: int = 1
    trains: bool = True
    untimed_steps: int = 0


CASES = {
    "step": Case(peers=("trl", "tunix"), untimed_steps=1),
    "restart": Case(),
    "long": Case(peers=("trl",), tokens=4),
    "sampling": Case(peers=("transformers", "llamacpp"), prompts=8, tokens=2, trains=False),
    "scale": Case(prompts=10),
}


class Benchmark:
    """All that can be refused is refused on creation, before any side runs."""

    def __init__(self, arguments: argparse.Namespace, scratch: Path) -> None:
        self._arguments, self._scratch = arguments, scratch
        self._console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
        self._plan = plan_sides(arguments.cases, arguments.sides)
        self._model = ModelFiles(arguments.random.absolute() if arguments.random else arguments.model)
        self._architecture = self._model.architecture
        if arguments.random:
            self._model = ModelFiles(processes.write_random_model(arguments.random, scratch))
        self._tokenizer = Tokenizer(self._model)
        self._folder = self._model.weight_files[0].parent.absolute()
        self._questions = self._choose_questions(
            arguments.rounds * arguments.prompts * max(CASES[name].prompts for name in self._plan)
        )
        self.results: dict[str, Any] = {}
        self._save()
        self._machine = processes.measure_machine(arguments.dtype, scratch)
        self._pythons = {
            side: processes.python_for(side, arguments.environments, arguments.peer_python, self._machine.platform)
            for side in SIDES
            if any(side in sides for sides in self._plan.values())
        }

    def run(self) -> None:
        for name, sides in self._plan.items():
            # A machine's speed can drift, so a case has limits of its own.
            if self.results and name != "restart":
                self._machine = processes.measure_machine(self._machine.dtype, self._scratch)
            self.results[name] = {"machine": asdict(self._machine), "sides": {}, "failures": {}, "comparisons": {}}
            self._console.print(f"\n== {name} ==\n{tables.describe_machine(self._machine)}")
            found, failures = self.results[name]["sides"], self.results[name]["failures"]
            for turn in range(1 if name == "restart" else self._arguments.rounds):
                for side in [side for side in sides[:: -1 if turn % 2 else 1] if side not in failures]:
                    try:
                        found[side] = [*found.get(side, ()), self._measure(name, side, turn, self._machine)]
                    except processes.Failed as error:
                        failures[side] = str(error)
                        self._console.print(f"{name}, {side}: FAILED. {error}")
                    self._save()
            self._compare(name)
            self._save()

    def _measure(self, name: str, side: str, turn: int, machine: Machine) -> dict[str, Any]:
        case, arguments = CASES[name], self._arguments
        questions = self._questions[turn :: arguments.rounds][: arguments.prompts * case.prompts]
        work = Workload(
            model=str(self._folder),
            questions=questions,
            prompt_ids=[self._encode(question) for question in questions],
            stop_ids=list(self._tokenizer.stop_ids),
            samples=arguments.samples,
            max_new_tokens=arguments.max_new_tokens * case.tokens,
            steps=1 if name == "restart" else arguments.steps,
            untimed_steps=0 if turn else case.untimed_steps,
            platform=machine.platform,
            dtype=machine.dtype,
            options=arguments.options.get(side, {}),
        )
        script = "ours_sampling" if side == "ours" and not case.trains else side
        result = processes.run_side(script, work, self._pythons[side], self._scratch)
        lengths = [len(ids) for ids in work.prompt_ids]
        sizes: dict[str, Any] = {"prompt_lengths": lengths, "samples": work.samples}
        steps = [
            step_figures(step, model=self._architecture, machine=machine, trains=case.trains, **sizes)
            for step in result["steps"]
        ]
        figures = medians(steps[-work.steps :]) | {"peak_gb": result["peak_gb"]}
        untimed = {"untimed first step": steps[0]} if len(steps) > work.steps else {}
        shape = f"{len(questions)} × {work.samples} × {work.max_new_tokens}"
        self._console.print(
            f"{name}, round {turn + 1}, {side}: {shape}",
            *(f"{key}={value}" for key, value in result["settings"].items()),
        )
        self._console.print(tables.figure_table({side: figures} | untimed))
        return result | sizes | {"max_new_tokens": work.max_new_tokens, "figures": figures, "first_step": steps[0]}

    def _compare(self, name: str) -> None:
        rounds = {side: [one["figures"] for one in found] for side, found in self.results[name]["sides"].items()}
        columns: dict[str, Figures] = {side: medians(figures) for side, figures in rounds.items()}
        comparisons, lines = self.results[name]["comparisons"], []
        ours, step = rounds.get("ours"), self.results.get("step", {}).get("sides", {}).get("ours")
        if ours and step and name == "scale":
            smaller = [one["figures"] for one in step]
            comparisons["step"] = spread(list(map(compare, ours, smaller)))
            columns = {"step": medians(smaller), "scale": columns["ours"]}
            lines = [tables.describe_scale(comparisons["step"])]
        elif ours and step and name == "restart":
            first, steady = step[0]["first_step"], step[0]["figures"]
            comparisons["step"] = restart_delays(ours[0], first, steady)
            columns = {"first start": first, "steady": steady, "second start": ours[0]}
            lines = [tables.describe_restart(comparisons["step"])]
        elif ours:
            comparisons |= {peer: spread(list(map(compare, ours, rounds[peer]))) for peer in rounds if peer != "ours"}
            lines = [tables.describe_peer(peer, ratios) for peer, ratios in comparisons.items()]
        if len(columns) > 1:
            self._console.print(f"{name}, side by side", tables.figure_table(columns), *lines, sep="\n")

    def _choose_questions(self, count: int) -> list[str]:
        """The first few are the same whatever the count."""
        if self._arguments.random:
            return [self._synthetic_question(random.Random(index)) for index in range(count)]
        problems = load_splits(DataConfig(name="gsm8k", path=self._arguments.data), None).train
        require(count <= len(problems), f"The cases need {count} prompts, and the data has {len(problems)}.")
        return [problem.question for problem in random.Random(0).sample(problems, count)]

    def _synthetic_question(self, generator: random.Random) -> str:
        question, length = str(generator.randrange(1000)), generator.randint(*SYNTHETIC_PROMPT_TOKENS)
        while len(self._encode(question)) < length:
            question += f" + {generator.randrange(1000)}"
        return question

    def _encode(self, question: str) -> list[int]:
        return self._tokenizer.encode_prompt([{"role": "user", "content": question}])

    def _save(self) -> None:
        if self._arguments.json:
            described = {"format_version": FORMAT_VERSION, "command": sys.argv, "pins": processes.PINS}
            write_json(self._arguments.json, described | {"cases": self.results})


def plan_sides(cases: list[str], sides: list[str]) -> dict[str, list[str]]:
    """For each case in the order of running. `restart` and `scale` bring in our side of `step`."""
    if unknown := [name for name in cases if name not in CASES]:
        raise InputError(f"There is no case {unknown[0]!r}. Choose from {', '.join(CASES)}.")
    wanted = {name: ("ours", *CASES[name].peers) for name in cases}
    if "restart" in cases or "scale" in cases:
        wanted.setdefault("step", ("ours",))
    plan = {name: chosen for name in CASES if (chosen := [side for side in wanted.get(name, ()) if side in sides])}
    require(plan, "None of --sides takes part in these cases.")
    return plan


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", default=["step"], metavar="CASE")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--data", help="a local copy of GSM8K; without it, the hub's")
    parser.add_argument("--random", type=Path, metavar="CONFIG_FOLDER", help="random weights and synthetic prompts")
    parser.add_argument("--prompts", type=int, default=4, help="of step")
    parser.add_argument("--samples", type=int, default=8)
    parser.add_argument("--max-new-tokens", type=int, default=128, help="of step")
    parser.add_argument("--rounds", type=int, default=3, help="a ratio is their median, with the least and the most")
    parser.add_argument("--steps", type=int, default=1, help="timed steps of each side in a round")
    parser.add_argument("--dtype", choices=["float32", "bfloat16"], help="without it, the one that suits the device")
    parser.add_argument("--sides", nargs="+", default=SIDES, choices=SIDES)
    parser.add_argument("--options", type=json.loads, default={}, help='by side: {"trl": {"micro_batch": 4}}')
    parser.add_argument("--json", type=Path, metavar="FILE", help="written again after each side")
    parser.add_argument("--environments", type=Path, default=processes.ROOT / ".venv-peers")
    parser.add_argument("--peer-python", default=sys.executable, help="makes new environments; Tunix needs 3.12")
    arguments = parser.parse_args()
    if min(arguments.prompts, arguments.max_new_tokens, arguments.rounds, arguments.steps) < 1 or arguments.samples < 2:
        parser.error("--prompts, --max-new-tokens, --rounds and --steps must be at least 1, and --samples at least 2.")
    options = arguments.options
    if not isinstance(options, dict) or not all(side in SIDES and isinstance(options[side], dict) for side in options):
        parser.error(f"--options must give an object for each side that it names, out of {', '.join(SIDES)}.")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    with tempfile.TemporaryDirectory() as scratch:
        try:
            benchmark = Benchmark(arguments, Path(scratch))
            benchmark.run()
        except (InputError, OSError, processes.Failed) as error:
            sys.exit(f"Error: {error}")
    if failed := [f"{side} in {name}" for name, case in benchmark.results.items() for side in case["failures"]]:
        sys.exit(f"Failed: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
