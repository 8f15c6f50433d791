"""Tensors that depend only on shapes, such as grids and rotary tables. An engine computes them once for a size."""

import functools
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar, cast

import torch

Function = TypeVar("Function", bound=Callable[..., Any])
Constants = dict[Hashable, Any]

# The caller owns the store, because a CUDA graph reads these tensors for as long as it lives.
_store: ContextVar[Constants | None] = ContextVar("constants", default=None)


@contextmanager
def constants_kept_in(store: Constants) -> Iterator[None]:
    token = _store.set(store)
    try:
        yield
    finally:
        _store.reset(token)


def constant(function: Function) -> Function:
    """Remembers results inside `constants_kept_in`. Training and tracing run outside it, and compute them each time."""

    @functools.wraps(function)
    def remembered(*arguments: Any) -> Any:
        store = None if torch.compiler.is_compiling() else _store.get()
        if store is None:
            return function(*arguments)
        key = function, arguments
        if key not in store:
            store[key] = function(*arguments)
        return store[key]

    return cast(Function, remembered)
