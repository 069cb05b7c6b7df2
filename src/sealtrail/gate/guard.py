"""`gate.guard`: any Python function as a gated tool."""

from __future__ import annotations

import inspect
import typing
from collections.abc import AsyncIterator, Callable, Generator
from contextlib import aclosing
from functools import partial, wraps
from pathlib import PurePath
from typing import Any

import msgspec

from sealtrail.errors import BadInput
from sealtrail.gate.admission import aadmit, admit
from sealtrail.gate.base import BaseGate
from sealtrail.gate.bodies import aiterate, arun, iterate, run
from sealtrail.gate.call import Arguments, Call
from sealtrail.gate.context import OUTSIDE, current_context
from sealtrail.gate.marks import marks_of


def guarded(gate: BaseGate, function: Any, actor: str, name: str | None) -> Callable[..., Any]:
    if not callable(function) or isinstance(function, type):
        raise BadInput(f'guard takes a function, as in @gate.guard(actor="billing"): {function!r}')
    name = name or getattr(function, "__name__", None)
    if not (isinstance(name, str) and isinstance(actor, str) and name.strip() and actor.strip()):
        raise BadInput('guard needs names: @gate.guard(actor="billing", name="refund").')
    gate.know([actor.strip()], [name])
    tool = _Tool(gate, function, actor.strip(), name)
    code = (
        function if inspect.isroutine(function) or type(function) is partial else function.__call__
    )
    is_async_inside = inspect.iscoroutinefunction(inspect.unwrap(code))

    def call(*args: Any, **kwargs: Any) -> Any:
        wanted, body = tool.describe(args, kwargs)
        permit = admit(wanted, gate=gate)
        return arun(permit, body) if permit.repeated and is_async_inside else run(permit, body)

    async def acall(*args: Any, **kwargs: Any) -> Any:
        wanted, body = tool.describe(args, kwargs)
        return await arun(await aadmit(wanted, gate=gate), body)

    # A generator's body starts at its first item, so that is when the gate decides.
    def generate(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        wanted, body = tool.describe(args, kwargs)
        return (yield from iterate(admit(wanted, gate=gate), body))

    async def agenerate(*args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        wanted, body = tool.describe(args, kwargs)
        async with aclosing(aiterate(await aadmit(wanted, gate=gate), body)) as items:
            advance: Callable[[Any], Any] = items.asend
            given = None
            while True:
                try:
                    item = await advance(given)
                except StopAsyncIteration:
                    return
                try:
                    advance, given = items.asend, (yield item)
                except Exception as error:
                    advance, given = items.athrow, error

    kinds: list[tuple[bool, Callable[..., Any]]] = [
        (inspect.iscoroutinefunction(code), acall),
        (inspect.isgeneratorfunction(code), generate),
        (inspect.isasyncgenfunction(code), agenerate),
        (True, call),
    ]
    tool.wrapper = wraps(function)(next(wrapper for fits, wrapper in kinds if fits))
    return tool.wrapper


class _Tool:
    wrapper: Callable[..., Any]

    def __init__(self, gate: BaseGate, function: Any, actor: str, name: str) -> None:
        self._gate, self._function, self._actor, self._name = gate, function, actor, name
        try:
            self._signature = inspect.signature(function)
        except ValueError:
            raise BadInput(f"The arguments of {name} have no names. Wrap it in a def.") from None
        parameters = list(self._signature.parameters.values())
        self._rest = next((p.name for p in parameters if p.kind is p.VAR_KEYWORD), None)
        # A method's object is no argument of the tool, but it is part of what the call is.
        owner = getattr(function, "__qualname__", "").rpartition(".")[0]
        in_class = owner and not owner.endswith("<locals>") and not inspect.ismethod(function)
        first = parameters[0].name if parameters else None
        self._self = first if in_class and first in ("self", "cls") else None
        is_object = not (inspect.isroutine(function) or type(function) is partial)
        self._receiver = function.__self__ if inspect.ismethod(function) else is_object and function
        simple = all(p.kind is p.POSITIONAL_OR_KEYWORD for p in parameters)
        self._names = tuple(p.name for p in parameters) if simple else None

    def describe(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Call, Callable[[Arguments], Any]]:
        """The call to admit, and its body."""
        named, defaulted = self._bind(args, kwargs)
        receiver = named.pop(self._self) if self._self else self._receiver
        marks = marks_of(self.wrapper)
        if (inner := marks_of(self._function)) != marks:
            marks |= inner
        call = Call(
            "tool",
            self._actor,
            self._name,
            named,
            run=(current_context() or OUTSIDE).run_on(self._gate),
            marks=marks,
            validate=partial(self._validate, named),
            receiver=None if receiver is False else receiver,
            tool=self,
            defaulted=defaulted,
        )

        def body(admitted: Arguments) -> Any:
            if admitted is named:
                return self._function(*args, **kwargs)
            edited = self._edited(args, kwargs, admitted)
            return self._function(*edited.args, **edited.kwargs)

        return call, body

    def _bind(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[dict[str, Any], tuple[str, ...]]:
        """The arguments by name, and the names of those left to their defaults."""
        if (names := self._names) and len(args) + len(kwargs) == len(names):  # `bind` is slow.
            named = dict(zip(names, args, strict=False))
            for name in names[len(args) :]:
                if name not in kwargs:
                    break
                named[name] = kwargs[name]
            else:
                return named, ()
        bound = self._signature.bind(*args, **kwargs)
        given = set(bound.arguments)
        bound.apply_defaults()
        named = dict(bound.arguments)
        defaulted = tuple(named.keys() - given)
        # `**kwargs` are arguments like any other, except one that would hide a positional argument.
        if self._rest:
            keywords = dict(named.pop(self._rest))
            if clashing := named.keys() & keywords.keys():
                aside = [name for name in keywords if name in clashing or name == self._rest]
                named[self._rest] = {name: keywords.pop(name) for name in aside}
            named.update(keywords)
        return named, defaulted

    def _validate(self, proposed: Arguments, edited: dict[str, Any]) -> Arguments:
        """Convert an approver's values to the types that the function declares."""
        try:
            hints = typing.get_type_hints(inspect.unwrap(self._function), include_extras=True)
        except (NameError, TypeError):
            hints = {}
        for name, value in edited.items():
            parameter = self._signature.parameters.get(name)
            if value is proposed[name]:
                continue
            if parameter and parameter.kind is parameter.VAR_KEYWORD:
                raise BadInput(f"`{name}` cannot be edited")
            # With no declared type, the new value must be of the kind that the old one was.
            kind: Any = type(proposed[name]) if proposed[name] is not None else Any
            kind = int | float if kind in (int, float) else kind
            if parameter and parameter.kind is not parameter.VAR_POSITIONAL:
                kind = hints.get(name, kind)
            try:
                edited[name] = msgspec.convert(value, kind, dec_hook=_from_fields)
            except (msgspec.ValidationError, TypeError) as error:
                raise BadInput(f"`{name}`: {error}") from None
        return edited

    def _edited(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], admitted: Arguments
    ) -> inspect.BoundArguments:
        bound = self._signature.bind(*args, **kwargs)
        bound.apply_defaults()
        for name, value in admitted.items():
            if self._rest and name not in bound.arguments:
                bound.arguments[self._rest][name] = value
            elif name != self._rest:
                bound.arguments[name] = value
        return bound


def _from_fields(kind: type, value: Any) -> Any:
    if hasattr(kind, "model_validate"):
        return kind.model_validate(value)
    if issubclass(kind, PurePath) and isinstance(value, str):
        return kind(value)
    raise TypeError(f"a {kind.__name__} cannot be made from an edit")
