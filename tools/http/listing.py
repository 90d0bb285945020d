"""Lists, with RabbitMQ's query parameters: name, use_regex, sort, sort_reverse, page, page_size and columns."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Mapping, Sequence
from typing import Any, Final

from starlette.responses import Response

from ...streams.patterns import compile_pattern
from .call import Call, Json
from .replies import JSON, HttpError, Streamed, encode
from .slices import map_politely

PAGE_SIZE_MAX: Final = 500
_ITEMS_PER_WRITE: Final = 100


class Listing[T]:
    """Items in their default order. Only those on the page are shown, unless the sort needs them all.

    `keys` gives the fields that can be sorted by without showing. `prepare` is awaited with the items to be shown.
    """

    def __init__(
        self,
        items: Iterable[T],
        show: Callable[[T], Json],
        name: Callable[[T], str] | None = None,
        keys: Mapping[str, Callable[[T], Any]] | None = None,
        prepare: Callable[[list[T]], Awaitable[None]] | None = None,
    ) -> None:
        self._keys = {**({"name": name} if name else {}), **(keys or {})}
        self._prepare = prepare
        self._items = list(items)
        self._show = show
        self._name = name or (lambda item: str(show(item).get("name", "")))

    async def respond(self, call: Call) -> Response:
        items = await self._sorted(call, await self._filtered(call))
        pick = pick_columns(call)
        head, tail = b"[", b"]"
        if call.query.get("page"):
            items, counts = self._page(call, items)
            head, tail = encode(counts)[:-1] + b',"items":[', b"]}"
        if self._prepare is not None:
            await self._prepare(items)
        return Streamed(_pieces(head, items, lambda item: pick(self._show(item)), tail), JSON)

    async def _filtered(self, call: Call) -> list[T]:
        if not (wanted := call.option("name", "")):
            return self._items
        if call.option("use_regex", False):
            matches = compile_pattern(f"(?i){wanted}")
            kept = await map_politely(lambda item: matches(self._name(item)), self._items)
        else:
            kept = await map_politely(lambda item: wanted.lower() in self._name(item).lower(), self._items)
        return [item for item, keep in zip(self._items, kept, strict=True) if keep]

    async def _sorted(self, call: Call, items: list[T]) -> list[T]:
        if path := call.option("sort", ""):
            if path not in self._keys and self._prepare is not None:
                await self._prepare(items)
            keys = await map_politely(self._keys.get(path) or (lambda item: _sort_key(self._show(item), path)), items)
            items = [items[index] for index in sorted(range(len(items)), key=keys.__getitem__)]
        return items[::-1] if call.option("sort_reverse", False) else items

    def _page(self, call: Call, items: list[T]) -> tuple[list[T], Json]:
        page, size = call.option("page", 1), call.option("page_size", 100)
        if page < 1 or not 1 <= size <= PAGE_SIZE_MAX:
            reason = f"Invalid pagination parameters: page number {page}, page size {size}"
            raise HttpError(400, "invalid_pagination_parameters", reason)
        shown = items[(page - 1) * size : page * size]
        if items and not shown:
            raise HttpError(
                400, "page_out_of_range", f"Page out of range, page: {page} page size: {size}, len: {len(items)}"
            )
        return shown, {
            "total_count": len(self._items),
            "filtered_count": len(items),
            "item_count": len(shown),
            "page": page,
            "page_size": size,
            "page_count": -(-len(items) // size),
        }


def rows(items: Iterable[Json]) -> Listing[Json]:
    """A listing of items that are cheap to make."""
    return Listing(items, lambda item: item)


def pick_columns(call: Call) -> Callable[[Json], Json]:
    """Return what cuts an item down to the columns asked for, such as `name,message_stats.publish`."""
    paths = [column.split(".") for column in call.option("columns", "").split(",") if column]

    def pick(item: Json) -> Json:
        picked: Json = {}
        for path in paths:
            if (value := _dig(item, path)) is not _ABSENT:
                target = picked
                for key in path[:-1]:
                    target = target.setdefault(key, {})
                target[path[-1]] = value
        return picked

    return pick if paths else lambda item: item


_ABSENT: Final = object()


def _dig(value: Any, path: list[str]) -> Any:
    for key in path:
        value = value.get(key, _ABSENT) if isinstance(value, dict) else _ABSENT
    return value


def _sort_key(item: Json, path: str) -> tuple[int, float | str]:
    value = _dig(item, path.split("."))
    if value is _ABSENT or value is None:
        return 0, 0
    return (1, value) if isinstance(value, int | float) else (2, str(value))


async def _pieces[T](head: bytes, items: Sequence[T], show: Callable[[T], Json], tail: bytes) -> AsyncGenerator[bytes]:
    """Encodes a few items at a time, so that a long list needs neither much memory nor a long turn on the loop."""
    before = head
    for start in range(0, len(items), _ITEMS_PER_WRITE):
        yield before + encode(await map_politely(show, items[start : start + _ITEMS_PER_WRITE]))[1:-1]
        before = b","
    yield tail if items else head + tail
