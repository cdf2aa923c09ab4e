"""The interfaces that every attention backend implements: over a stream of tokens, and over a KV cache."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

# Finite, so that a row with nothing visible yet gives no NaN.
MASKED = -1e30
PAGE = 64

Heads = Float[Array, "tokens heads dim"]
KeyValues = Float[Array, "tokens kv_heads dim"]
Grouped = Float[Array, "rows kv_heads group dim"]
InLanes = Float[Array, "lanes lane heads dim"]
Reach = Int[Array, " tokens"]
LaneReach = Int[Array, "lanes lane"]


class SlidingWindow(NamedTuple):
    """A sliding window over a stream: token i sees token j only if positions[i] < ends[j]."""

    positions: Int[Array, "*lanes tokens"]
    ends: Int[Array, "*lanes tokens"]


class StreamAttention(Protocol):
    """Attention over a stream: token i attends to each token j in its window with j <= i < reach[j].

    Products run in the type of the keys.
    """

    def __call__(
        self, queries: Heads, keys: KeyValues, values: KeyValues, reach: Reach, window: SlidingWindow | None = None
    ) -> Heads: ...


@dataclass(frozen=True)
class LaneAttention:
    """Stream attention where no token sees past its own `lane` tokens. None makes the whole stream one lane.

    `attend` gets queries that are already scaled, and each reach as counted from the start of its lane.
    """

    attend: Callable[[InLanes, InLanes, InLanes, LaneReach, SlidingWindow | None], InLanes]
    lane: int | None = None

    def __call__(
        self, queries: Heads, keys: KeyValues, values: KeyValues, reach: Reach, window: SlidingWindow | None = None
    ) -> Heads:
        lane, scaled = self.lane or len(reach), (queries * queries.shape[-1] ** -0.5).astype(keys.dtype)
        own_reach = reach - jnp.arange(len(reach)) // lane * lane
        arrays = (scaled, keys, values, own_reach, window)
        output = self.attend(*jax.tree.map(lambda x: x.reshape(-1, lane, *x.shape[1:]), arrays))
        return output.reshape(queries.shape).astype(jnp.float32)


def visible(
    queries: Int[Array, " queries"], reach: Int[Array, "*lanes keys"], window: SlidingWindow | None
) -> Bool[Array, "*lanes queries keys"]:
    """Builds the attention mask for the query indices `queries`, over as many of a lane's tokens as `reach` has."""
    keys = reach.shape[-1]
    seen = (jnp.arange(keys) <= queries[:, None]) & (queries[:, None] < reach[..., None, :])
    return seen if window is None else seen & (window.positions[..., queries, None] < window.ends[..., None, :keys])


@dataclass(frozen=True, kw_only=True)
class HeadShape:
    """The number and size of the attention heads on one device. `dtype` is that of the products."""

    heads: int
    kv_heads: int
    dim: int
    dtype: str


@dataclass(frozen=True, kw_only=True)
class CacheShape:
    """The sizes of a KV cache.

    Each prompt is shared by up to `samples` of the `slots` completions. `own_length` is the room for a completion's own
    tokens. Lengths are whole pages.
    """

    slots: int
    prompts: int
    samples: int
    prompt_length: int
    own_length: int


class SlotAssignment(NamedTuple):
    """Maps each row of the batch to its slot, prompt and sample, and each prompt's samples back to their rows."""

    slot: Int[Array, " rows"]
    prompt: Int[Array, " rows"]
    sample: Int[Array, " rows"]
    row: Int[Array, "prompts samples"]
    prompt_lengths: Int[Array, " prompts"]


class DecodeStep(NamedTuple):
    """What attention needs to know of one decoding step.

    `written` is the new token's index in its slot, and `plan` is what the backend works out once for all layers. With a
    `window`, a row sees only that many tokens, the new one among them.
    """

    assignment: SlotAssignment
    written: Int[Array, " rows"]
    live: Bool[Array, " rows"]
    plan: Any = None
    window: int | None = None

    def window_starts(self) -> tuple[Int[Array, " rows"], Int[Array, " rows"]] | tuple[None, None]:
        """Returns the index at which each row's sliding window starts, in its prompt and in its slot."""
        if self.window is None:
            return None, None
        own = self.written + 1 - self.window
        return jnp.maximum(own + self.assignment.prompt_lengths[self.assignment.prompt], 0), jnp.maximum(own, 0)


# One layer's keys and values, as its backend lays them out.
Cache = tuple[Array, ...]


@dataclass(frozen=True)
class CacheBackend(ABC):
    """A KV cache's layout and the attention over it. A prompt is stored once, and each slot has its own tokens.

    `stored` is the compute type, or a type that holds its bits.
    """

    shape: CacheShape
    stored: str

    KV_HEAD_AXIS: ClassVar[int]
    # Whether it can attend through a sliding window.
    WINDOWS: ClassVar[bool] = True
    # The arrays that hold the slots in the order of the batch's rows, and so have to shrink with the batch.
    BY_ROW: ClassVar[tuple[int, ...]] = ()

    def abstract(self, kv_heads: int, dim: int) -> tuple[jax.ShapeDtypeStruct, ...]:
        return tuple(jax.ShapeDtypeStruct(shape, self.stored) for shape in self._shapes(kv_heads, dim))

    @abstractmethod
    def _shapes(self, kv_heads: int, dim: int) -> Sequence[tuple[int, ...]]: ...

    @abstractmethod
    def store_prompts(
        self,
        cache: Cache,
        keys: KeyValues,
        values: KeyValues,
        places: Int[Array, "new prompt_length"],
        entries: Int[Array, " new"],
    ) -> Cache:
        """Writes the stream's tokens at `places` into the prompt `entries`.

        An entry that is out of range is skipped.
        """

    def begin(self, cache: Cache, assignment: SlotAssignment, fresh: Bool[Array, " rows"]) -> Cache:
        """Prepares the slots of the `fresh` rows, before their first step."""
        return cache

    def plan(self, step: DecodeStep) -> DecodeStep:
        return step

    @abstractmethod
    def attend(
        self, queries: Heads, keys: KeyValues, values: KeyValues, cache: Cache, step: DecodeStep
    ) -> tuple[Heads, Cache]:
        """Appends one token a row to its slot, and attends to its prompt and its own tokens."""
