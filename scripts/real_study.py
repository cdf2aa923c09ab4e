"""Rebuilds the reports of the runs in studies/ from their records, and rewrites docs/real_study.svg. It needs no model.

python -m scripts.real_study
python -m scripts.real_study --store runs/steps_study    # first replaces the records of that name with a finished run's
"""

import argparse
import json
import shutil
import subprocess
import sys
import tarfile
from io import BytesIO
from pathlib import Path

STUDIES = Path(__file__).parents[1] / "studies"
FIGURE = Path(__file__).parents[1] / "docs" / "real_study.svg"
GRADED = ("predictions.jsonl", "curve.jsonl")
OF_THE_RUN = ("run.json", "designs.json", "halves.json", "problems/*.jsonl")
OF_AN_ARM = ("arm.json", "result.json", "timing.json", "metrics.jsonl", *GRADED, "sets/*/*.json*")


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
        if not (arguments.store / "report.json").is_file():
            parser.error(f"{arguments.store} is not a finished run: it has no report.json.")
        store(arguments.store, STUDIES / f"{arguments.store.resolve().name}.tar.xz")
    for records in sorted(STUDIES.glob("*.tar.xz")):
        rebuilt = Path("runs", records.name.replace(".tar.xz", "_records"))
        shutil.rmtree(rebuilt, ignore_errors=True)
        shutil.unpack_archive(records, rebuilt)
        subprocess.run([sys.executable, "-m", "grpo_jax.report", f"run_dir={rebuilt}"], check=True)
    shutil.copyfile("runs/steps_study_records/figures/crossfit.svg", FIGURE)


if __name__ == "__main__":
    main()
