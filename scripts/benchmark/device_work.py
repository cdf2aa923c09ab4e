"""What the device check's stages work on, and how they report. Standard library only."""

import json
import random
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

SAMPLES = 8


@dataclass(frozen=True, kw_only=True)
class Size:
    """A model, and a step like those of oracle_math. The middle one of `rows` is a step's."""

    width: int
    mlp_width: int
    layers: int
    heads: int
    kv_heads: int
    vocabulary: int = 151_936
    rows: tuple[int, int, int] = (32, 256, 512)
    prompt_tokens: int = 128
    max_new_tokens: int = 1024

    @property
    def step_rows(self) -> int:
        return self.rows[1]

    @property
    def decoded_tokens(self) -> int:
        return self.max_new_tokens // 2

    @property
    def config(self) -> dict[str, Any]:
        return {
            "model_type": "qwen2",
            "hidden_size": self.width,
            "intermediate_size": self.mlp_width,
            "num_hidden_layers": self.layers,
            "num_attention_heads": self.heads,
            "num_key_value_heads": self.kv_heads,
            "vocab_size": self.vocabulary,
            "max_position_embeddings": 32_768,
            "rms_norm_eps": 1e-6,
            "rope_theta": 1e6,
            "tie_word_embeddings": True,
        }

    def prompts(self, rows: int) -> list[list[int]]:
        return [random.Random(index).choices(range(256), k=self.prompt_tokens) for index in range(rows // SAMPLES)]

    def examples(self) -> list[tuple[list[int], list[int]]]:
        """A step's prompts and completions, of which about one in twenty reaches the limit."""
        draw, longest = random.Random(0), self.max_new_tokens
        return [
            (prompt, draw.choices(range(256), k=min(longest, 2 + int(draw.gammavariate(3, longest / 6.3)))))
            for prompt in self.prompts(self.step_rows)
            for _ in range(SAMPLES)
        ]


SIZES = {
    "tiny": Size(
        width=64,
        mlp_width=96,
        layers=2,
        heads=4,
        kv_heads=2,
        vocabulary=512,
        rows=(8, 16, 32),
        prompt_tokens=24,
        max_new_tokens=32,
    ),
    "0.5b": Size(width=896, mlp_width=4864, layers=24, heads=14, kv_heads=2),
    "1.5b": Size(width=1536, mlp_width=8960, layers=28, heads=12, kv_heads=2),
    "3b": Size(width=2048, mlp_width=11_008, layers=36, heads=16, kv_heads=2),
}


class Findings:
    """A stage's results. Each is written at once, so a stage that is stopped loses none."""

    def __init__(self) -> None:
        self.part, self.size, self._path = sys.argv[1], SIZES[sys.argv[2]], Path(sys.argv[3])
        self.folder = self._path.parent

    def of(self, stage: str) -> dict[str, Any]:
        path = self.folder / f"{stage}.json"
        return json.loads(path.read_text()) if path.exists() else {}

    def add(self, **values: Any) -> None:
        partial = self._path.with_suffix(".partial")
        partial.write_text(json.dumps(self.of(self._path.stem) | values))
        partial.replace(self._path)

    def expect(self, condition: object, fault: str) -> None:
        if not condition:
            self.add(faults=[*self.of(self._path.stem).get("faults", ()), fault])

    @contextmanager
    def trying(self, name: str) -> Iterator[None]:
        """Time on a device is dear, so one failure does not end the stage."""
        try:
            yield
        except Exception as error:
            traceback.print_exc()
            self.expect(False, f"{name}: {type(error).__name__}: {str(error)[:300]}")
