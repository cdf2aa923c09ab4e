"""The sizes that arrays are rounded up to. Each is one more compiled program."""

SMALLEST_STREAM = 128


def stream_size(tokens: int) -> int:
    """Rounds up to the next bucket of 128, 256, ..., 2048, 2560, ..., 4096, 5120, ..."""
    step = SMALLEST_STREAM if tokens <= 2048 else power_of_two(tokens) // 8
    return max(1, -(-tokens // step)) * step


def lane_length(tokens: int) -> int:
    """Rounds up to a lane's length. Accelerators' kernels work in blocks of 512 tokens where they can."""
    return stream_size(tokens) if tokens <= 512 else -(-stream_size(tokens) // 512) * 512


def lane_within(budget: int, longest: int) -> int:
    """Returns the length of the most lanes that `budget` tokens hold, stretched so that little of it goes unused."""
    least = lane_length(longest)
    step = SMALLEST_STREAM if least < 512 else 512
    return max(least, budget // max(1, budget // least) // step * step)


def power_of_two(at_least: int) -> int:
    return 1 << (at_least - 1).bit_length()
