class InputError(ValueError):
    """Something the user can mend. The commands print its message alone, with no traceback."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise InputError(message)


class Preempted(BaseException):
    """SIGTERM came, and training has to stop. After a mere Exception, Hydra would start a sweep's next job."""
