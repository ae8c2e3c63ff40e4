"""What a user must know to trust a result. It is logged at once, and becomes part of the verb's result."""

import logging
from collections.abc import Callable
from contextvars import ContextVar
from functools import wraps
from typing import ParamSpec, TypeVar

from featurestore.results import Result

P = ParamSpec("P")
R = TypeVar("R", bound=Result)

log = logging.getLogger("featurestore")
_collecting: ContextVar[tuple[list[str], ...]] = ContextVar("notices", default=())


def notice(message: str) -> None:
    collecting = _collecting.get()
    if not collecting or message not in collecting[0]:
        log.warning("%s", message)
    for notices in collecting:
        if message not in notices:
            notices.append(message)


def with_notices(work: Callable[P, R]) -> Callable[P, R]:
    """Puts the notices that are given during `work` into its result."""

    @wraps(work)
    def collected(*arguments: P.args, **options: P.kwargs) -> R:
        notices: list[str] = []
        token = _collecting.set((*_collecting.get(), notices))
        try:
            result = work(*arguments, **options)
            result.notices[:] = notices
            return result
        finally:
            _collecting.reset(token)

    return collected
