class InputError(ValueError):
    """Raised for any fault that the user can mend. The commands print its message alone, with no traceback."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise InputError(message)


class Preempted(BaseException):
    """Training has to stop for the signal whose number it holds. After a mere Exception, Hydra would start a sweep's
    next job."""
