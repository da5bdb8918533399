"""A stand-in for a generator function that runs when called, yet passes `inspect`'s tests as the original."""

from copy import deepcopy
from typing import Any, SupportsIndex

from wrapt import BoundFunctionWrapper, FunctionWrapper


class _BoundGeneratorFunction(BoundFunctionWrapper):  # type: ignore[type-arg]
    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        return self.__wrapped__.__reduce_ex__(protocol)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        method: Any = self.__wrapped__
        return getattr(deepcopy(method.__self__, memo), method.__name__)

    def __copy__(self) -> Any:
        return self


class GeneratorFunction(FunctionWrapper):  # type: ignore[type-arg]
    """Pickles by name and copies as itself, as a function does."""

    __bound_function_wrapper__ = _BoundGeneratorFunction

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        return self.__wrapped__.__qualname__

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return self

    def __copy__(self) -> Any:
        return self
