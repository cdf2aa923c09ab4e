"""A run's files, on a disk or in a bucket. A killed process leaves the old file or the new one.

These functions know nothing of other hosts. Code that every host runs writes inside `hosts.on_first`.
"""

import hashlib
import json
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from grpo_jax.errors import InputError, require, require_extra

BUCKETS = ("gs://",)


def locate(name: str) -> Path:
    """Returns the path of a folder or a bucket, with the interface of pathlib."""
    require("://" not in name or name.startswith(BUCKETS), f"{name} is neither a folder nor a gs:// bucket.")
    if "://" not in name:
        return Path(name).expanduser()
    require_extra("gcs", ("upath", "gcsfs"), name)
    from upath import UPath

    # Other launches write there too, so a listing must not be remembered.
    path: Any = UPath(name, use_listings_cache=False)
    return path


def in_bucket(path: Path) -> bool:
    return not isinstance(path, Path)


def write_bytes(path: Path, content: bytes) -> None:
    if in_bucket(path):
        path.write_bytes(content)  # An object appears whole or not at all.
        return
    partial = path.with_name(f"{path.name}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.write_bytes(content)
        partial.replace(path)
    except OSError as error:
        with suppress(OSError):
            partial.unlink()
        raise unwritable(path, error.strerror) from error


@contextmanager
def whole_folder(folder: Path, *faults: type[Exception]) -> Iterator[Path]:
    """Yields where to write the files of a new or empty folder on a disk. After a fault it is still empty.

    `faults` are those that a writer raises in place of an OSError.
    """
    partial = folder / ".partial"  # Inside, since the folder may be a mount point or the current directory.
    caught: tuple[type[Exception], ...] = (OSError, *faults)
    try:
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir(parents=True)
        yield partial
        for path in list(partial.iterdir()):
            path.rename(folder / path.name)
    except caught as error:
        raise unwritable(folder, getattr(error, "strerror", None) or error) from error
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def holds_files(folder: Path) -> bool:
    """Whether a folder holds anything but what `whole_folder` was writing when its process was killed."""
    return any(path.name != ".partial" for path in folder.iterdir())


def unwritable(path: Path, reason: object) -> InputError:
    return InputError(
        f"{path} cannot be written: {reason}. Free some space or check the permissions, and run the same command. "
        "What was saved before is whole."
    )


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2, allow_nan=False) + "\n")


def write_jsonl(path: Path, rows: Iterable[Mapping[str, Any]]) -> None:
    write_text(path, "".join(json.dumps(row) + "\n" for row in rows))


def remove_file(path: Path) -> None:
    path.unlink(missing_ok=True)


def remove_folder(folder: Path) -> None:
    """Deletes a folder. On a disk it is moved aside first, so that a kill cannot leave half of it in place."""
    if in_bucket(folder):
        bucket: Any = folder
        if bucket.exists():
            bucket.fs.rm(bucket.path, recursive=True)
        return
    aside = folder.with_name(f"{folder.name}.removed")
    if aside.exists():
        shutil.rmtree(aside)
    shutil.rmtree(folder.rename(aside))


def move_folder(folder: Path, target: Path) -> None:
    """Moves a folder, replacing anything that is at `target`."""
    if target.exists():
        remove_folder(target)
    if in_bucket(folder):
        bucket: Any = folder
        bucket.fs.mv(bucket.path, getattr(target, "path", None), recursive=True)
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    folder.rename(target)


def size_of(path: Path) -> int:
    """The bytes of a file, or of all that a folder holds. A launch may be deleting some of them."""
    if in_bucket(path):
        bucket: Any = path
        return bucket.fs.du(bucket.path) if bucket.exists() else 0
    size = 0
    for file in [path] if path.is_file() else (Path(at, name) for at, _, names in os.walk(path) for name in names):
        with suppress(FileNotFoundError):
            size += file.lstat().st_size
    return size


def in_units(size: float) -> str:
    """Formats a number of bytes, as 640 KiB or 1.5 GiB."""
    for unit in ("bytes", "KiB", "MiB", "GiB", "TiB"):
        if size < 1024 or unit == "TiB":
            break
        size /= 1024
    return f"{size:,.{int(size < 100 and unit != 'bytes')}f} {unit}"


def fingerprint(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]
