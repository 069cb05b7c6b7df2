"""Every way that a crew starts, is copied or is restored leads back to its options."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator
from contextlib import AbstractContextManager, aclosing, closing, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import crewai.crew
from crewai import Crew
from crewai.state import runtime
from crewai.types.streaming import StreamingOutputBase, StreamSessionBase

from sealtrail.capture import concealing
from sealtrail.crewai.names import restore_names_and_marks, save_names_and_marks, saved, tools_of
from sealtrail.crewai.scope import Scope, current_scope, moved_to, scope_around
from sealtrail.crewai.seams import notes, seam
from sealtrail.crewai.session import Kickoff, running
from sealtrail.crewai.workers import in_own_thread, may_wait, own_asyncio
from sealtrail.errors import BadInput
from sealtrail.gate.options import Options
from sealtrail.gate.seams import Original
from sealtrail.trail import Run

_BINDING = "_sealtrail"
_HAD_POLICY = "sealtrail_policy"


@dataclass
class Binding:
    """Ties a crew to its options."""

    options: Options
    source: Binding | None = None  # That of the crew that this one was copied from.
    last_run: Run | None = None

    def __deepcopy__(self, memo: object) -> Binding:
        return Binding(self.options, self)

    def started(self, run: Run) -> None:
        binding: Binding | None = self
        while binding:
            binding.last_run, binding = run, binding.source


def bind(crew: Crew, binding: Binding) -> None:
    notes(crew)[_BINDING] = binding


def binding_of(crew: Crew) -> Binding | None:
    return notes(crew).get(_BINDING)


def _hand_on(source: Crew, copy: Crew) -> None:
    if binding := binding_of(source):
        bind(copy, Binding(binding.options, binding))


@contextmanager
def _kickoff(crew: Crew, inputs: Any, *, streams: bool) -> Iterator[Kickoff]:
    kickoff, binding = Kickoff(crew, inputs), binding_of(crew)
    options = binding.options if binding else None
    scope = scope_around(options)
    # A subclass's `kickoff` calls its parent's; a stream calls `kickoff` again when iterated.
    is_open = scope is not None and scope.crew is crew and scope.tool is None
    if is_open or streams or not (binding or scope):
        with moved_to(scope):
            yield kickoff
        return
    with concealing(inputs or crew._inputs), running(options, kickoff) as run:
        if binding:
            binding.started(run)
        yield kickoff


def _inputs(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return args[0] if args else kwargs.get("inputs")


@seam(Crew, "kickoff")
def _start(original: Original, crew: Crew, /, *args: Any, **kwargs: Any) -> Any:
    with _kickoff(crew, _inputs(args, kwargs), streams=crew.stream) as kickoff:
        kickoff.output = original(crew, *args, **kwargs)
    return kickoff.output


@seam(Crew, "akickoff")
async def _start_async(original: Original, crew: Crew, /, *args: Any, **kwargs: Any) -> Any:
    with _kickoff(crew, _inputs(args, kwargs), streams=crew.stream) as kickoff:
        kickoff.output = await original(crew, *args, **kwargs)
    return kickoff.output


@seam(Crew, "replay")
def _replay(original: Original, crew: Crew, /, *args: Any, **kwargs: Any) -> Any:
    with _kickoff(crew, _inputs(args[1:], kwargs), streams=False) as kickoff:
        kickoff.output = original(crew, *args, **kwargs)
    return kickoff.output


@seam(own_asyncio(crewai.crew), "to_thread")
async def _start_in_thread(original: Original, work: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`kickoff_async`, streamed or not, sends `kickoff` to a thread."""
    if isinstance(crew := getattr(work, "__self__", None), Crew):
        binding, scope = binding_of(crew), current_scope()
        gates = [*(scope.gates if scope else ()), *([binding.options.gate] if binding else ())]
        if gates and may_wait(gates, [*tools_of(crew), *crew.tasks]):
            original = in_own_thread
    return await original(work, *args, **kwargs)


@seam(crewai.crew, "prepare_kickoff")
def _refuse_ungoverned(original: Original, crew: Crew, /, *args: Any, **kwargs: Any) -> Any:
    """Every start of a crew comes here, also one that went round the wrappers above."""
    scope = current_scope()
    if binding_of(crew) and not (scope and scope.crew is crew):
        raise BadInput(
            "This crew is instrumented, but was started in a way that sealtrail cannot follow. "
            "Call crew.kickoff() after instrument(), and give each thread its own crew.copy()."
        )
    if scope is None and saved(crew).get(_HAD_POLICY):
        raise BadInput(
            "This crew comes from a checkpoint of one that ran under a policy. "
            "Call instrument(crew, trail, policy) on it before you start it."
        )
    return original(crew, *args, **kwargs)


@seam(Crew, "copy")
def _copy(original: Original, crew: Crew, /, *args: Any, **kwargs: Any) -> Any:
    copy = original(crew, *args, **kwargs)
    _hand_on(crew, copy)
    return copy


@seam(runtime, "_sync_checkpoint_fields")
def _save(original: Original, entity: object, /) -> None:
    """`Crew.from_checkpoint()` has only the file to go by."""
    original(entity)
    if isinstance(entity, Crew) and ((binding := binding_of(entity)) or current_scope()):
        save_names_and_marks(entity)
        if binding:
            saved(entity)[_HAD_POLICY] = binding.options.enforces


@seam(crewai.crew, "apply_checkpoint")
def _restore(original: Original, crew: Crew, /, *args: Any, **kwargs: Any) -> Any:
    """`kickoff(from_checkpoint=...)` runs a new crew, built from the file, in place of `crew`."""
    restored = original(crew, *args, **kwargs)
    if restored is None:
        return None
    _hand_on(crew, restored)
    restore_names_and_marks(crew, restored)
    if (scope := current_scope()) and scope.crew is crew:
        scope.crew = restored
    return restored


@seam(StreamingOutputBase, "__init__")
@seam(StreamSessionBase, "__init__")
def _stream(original: Original, stream: Any, /, *args: Any, **kwargs: Any) -> None:
    """A stream's work starts where it is first iterated, which may be outside its `with` block."""
    original(stream, *args, **kwargs)
    if scope := current_scope():
        if stream._sync_iterator is not None:
            stream._sync_iterator = _iterate_in(scope, stream._sync_iterator)
        if stream._async_iterator is not None:
            stream._async_iterator = _aiterate_in(scope, stream._async_iterator)


def _iterate_in(scope: Scope, chunks: Any) -> Iterator[Any]:
    with closing(chunks):
        with _back_in(scope):
            first = next(chunks, None)
        if first is not None:
            yield first
            yield from chunks


async def _aiterate_in(scope: Scope, chunks: Any) -> AsyncIterator[Any]:
    async with aclosing(chunks):
        with _back_in(scope):
            first = await anext(chunks, None)
        if first is not None:
            yield first
            async for chunk in chunks:
                yield chunk


def _back_in(scope: Scope) -> AbstractContextManager[Any]:
    if obstacle := scope.obstacle():
        raise obstacle
    here = current_scope()
    return nullcontext() if here and here.is_within(scope) else scope.child().entered()
