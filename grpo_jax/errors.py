from importlib.util import find_spec


class InputError(ValueError):
    """Raised for any fault that the user can mend. The commands print its message alone, with no traceback."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise InputError(message)


def require_extra(extra: str, modules: tuple[str, ...], needed_by: object) -> None:
    """Raises an InputError that names the extra to install, unless its modules can be imported."""
    require(
        all(map(find_spec, modules)),
        f"{needed_by} needs the extra grpo-jax[{extra}]. In the repository, run: pip install -e '.[{extra}]'",
    )


class Preempted(BaseException):
    """Training has to stop for the signal whose number it holds. After a mere Exception, Hydra would start a sweep's
    next job."""
