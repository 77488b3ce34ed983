"""A cache for things that are costly to make and large to keep."""

from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

Item = TypeVar("Item")

_BUDGET = 2**29
_FEWEST = 2


class Recent(Generic[Item]):
    """Keeps the items that were used last: fewer of them, the larger each may be."""

    def __init__(self, bytes_each: int = 0, most: int = 8) -> None:
        self._room = min(max(_BUDGET // max(bytes_each, 1), _FEWEST), most)
        self._items: dict[Hashable, Item] = {}

    def get(self, key: Hashable, make: Callable[[], Item]) -> Item:
        if key not in self._items and len(self._items) == self._room:
            del self._items[next(iter(self._items))]
        item = self._items[key] = self._items.pop(key) if key in self._items else make()
        return item
