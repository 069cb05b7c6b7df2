"""Running a body behind the gates, and reporting how it ended."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any

from sealtrail.gate.call import Arguments
from sealtrail.gate.context import FrameworkState
from sealtrail.gate.permit import Permit

_KEPT_ITEMS = 1000  # Of what a generator yields.
Body = Callable[[Arguments], Any]


def run(permit: Permit, body: Body, *states: FrameworkState) -> Any:
    """Call `body` with the permit's arguments, and return its result as the agent may see it.

    If it returns a coroutine or a generator, the call ends when that does.
    """
    if permit.repeated:
        return permit.result
    try:
        with permit.running(*states):
            result = body(permit.args)
    except BaseException as error:
        if (seen := permit.fail(error)) is error:
            raise
        raise seen from None
    if type(result) in _LAZY:
        return _LAZY[type(result)](permit, lambda _: result, *states)
    return permit.finish(result)


async def arun(
    permit: Permit, body: Callable[[Arguments], Awaitable[Any]], *states: FrameworkState
) -> Any:
    if permit.repeated:
        return permit.result
    try:
        with permit.running(*states):
            result = await body(permit.args)
    except BaseException as error:
        if (seen := await permit.aend(permit.fail, error)) is error:
            raise
        raise seen from None
    if type(result) in (GeneratorType, AsyncGeneratorType):
        return _LAZY[type(result)](permit, lambda _: result, *states)
    return await permit.aend(permit.finish, result)


def iterate(permit: Permit, body: Body, *states: FrameworkState) -> Generator[Any, Any, Any]:
    """The same for a generator. Whoever reads it is outside the call."""
    inside = permit.inside(*states)
    with _Yielded(permit) as yielded:
        items = body(permit.args)
        advance, given = items.send, None
        while True:
            try:
                with inside.entered():
                    item = yielded.keep(advance(given))
            except StopIteration as end:
                return permit.for_agent(end.value)
            try:
                advance, given = items.send, (yield item)
            except BaseException as error:
                advance, given = items.throw, error


async def aiterate(permit: Permit, body: Body, *states: FrameworkState) -> AsyncGenerator[Any, Any]:
    inside = permit.inside(*states)
    with _Yielded(permit) as yielded:
        items = body(permit.args)
        advance, given = items.asend, None
        while True:
            try:
                with inside.entered():
                    item = yielded.keep(await advance(given))
            except StopAsyncIteration:
                return
            try:
                advance, given = items.asend, (yield item)
            except BaseException as error:
                advance, given = items.athrow, error


_LAZY: dict[type, Callable[..., Any]] = {
    CoroutineType: arun,
    GeneratorType: iterate,
    AsyncGeneratorType: aiterate,
}


class _Yielded:
    """Records a generator's items as its result, which no repeat can be given."""

    def __init__(self, permit: Permit) -> None:
        self._permit = permit
        self._items: list[object] = []
        self._count = 0

    def keep(self, item: Any) -> Any:
        self._count += 1
        if self._count <= _KEPT_ITEMS:
            self._items.append(item)
        return self._permit.for_agent(item)

    def __enter__(self) -> _Yielded:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is None or isinstance(error, GeneratorExit):
            yielded = {"yielded": self._count, "items": self._items}
            self._permit.finish(yielded, replayable=False, read="items")
        elif (seen := self._permit.fail(error)) is not error:
            raise seen from None
