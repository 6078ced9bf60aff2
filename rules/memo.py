"""Remembers what follows from an immutable object, such as a model, that would be costly to hash."""

import functools
from collections.abc import Callable, Hashable
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., object])

_MOST_RESULTS = 128


def remembered(function: Function) -> Function:
    """By the identity of the first argument, and the values of the others. All are positional.

    No caller may change a result. A `cached_property` will not do for a record: `model_copy` would take it along.
    """
    results: dict[Hashable, tuple[object, Any]] = {}

    @functools.wraps(function)
    def recall(owner: object, *rest: Hashable) -> Any:
        if not (entry := results.get(key := (id(owner), rest))):
            if len(results) >= _MOST_RESULTS:
                results.clear()
            entry = results[key] = owner, function(owner, *rest)  # while the owner is held, no other gets its id
        return entry[1]

    return cast(Function, recall)
