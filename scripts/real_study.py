"""Rebuilds the real study's report from its stored records, and rewrites docs/real_study.svg. It needs no model.

python -m scripts.real_study
python -m scripts.real_study --store runs/steps_study    # first replaces the records with a finished run's
"""

import argparse
import json
import shutil
import subprocess
import sys
import tarfile
from io import BytesIO
from pathlib import Path

RECORDS = Path(__file__).parents[1] / "studies" / "steps_study.tar.xz"
FIGURE = Path(__file__).parents[1] / "docs" / "real_study.svg"
GRADED = ("predictions.jsonl", "curve.jsonl")
OF_THE_RUN = ("run.json", "designs.json", "halves.json", "steps.json", "problems/*.jsonl")
OF_AN_ARM = ("arm.json", "result.json", "timing.json", "metrics.jsonl", *GRADED)


def without_responses(records: bytes) -> bytes:
    return "".join(json.dumps(json.loads(line) | {"response": ""}) + "\n" for line in records.splitlines()).encode()


def store(run_dir: Path, records: Path) -> None:
    patterns = (*OF_THE_RUN, *(f"arms/*/*/{name}" for name in OF_AN_ARM))
    with tarfile.open(records, "w:xz", preset=9) as archive:
        for path in (path for pattern in patterns for path in sorted(run_dir.glob(pattern))):
            content = without_responses(path.read_bytes()) if path.name in GRADED else path.read_bytes()
            entry = tarfile.TarInfo(path.relative_to(run_dir).as_posix())
            entry.size = len(content)
            archive.addfile(entry, BytesIO(content))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--store", type=Path, metavar="RUN_DIR")
    arguments = parser.parse_args()
    if arguments.store:
        if not (arguments.store / "figures" / "crossfit.svg").is_file():
            parser.error(f"{arguments.store} is not a finished cross-fitted run: it has no figures/crossfit.svg.")
        store(arguments.store, RECORDS)
    rebuilt = Path("runs/steps_study_records")
    shutil.rmtree(rebuilt, ignore_errors=True)
    shutil.unpack_archive(RECORDS, rebuilt)
    subprocess.run([sys.executable, "-m", "grpo_jax.report", f"run_dir={rebuilt}"], check=True)
    shutil.copyfile(rebuilt / "figures" / "crossfit.svg", FIGURE)


if __name__ == "__main__":
    main()
