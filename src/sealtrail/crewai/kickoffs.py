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

from sealtrail.adapter import Context, Options, Original, context_for, current_context, options_for
from sealtrail.capture import concealing
from sealtrail.crewai.names import restore_names_and_marks, save_names_and_marks, saved, tools_of
from sealtrail.crewai.patches import notes, wrap
from sealtrail.crewai.runs import Kickoff, kicked_off, require_policy
from sealtrail.crewai.state import entered, state_of
from sealtrail.crewai.workers import in_own_thread, may_wait, own_asyncio
from sealtrail.errors import BadInput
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
    options = options_for(binding.options if binding else None)
    context = context_for(options)
    state = state_of(context)
    # A subclass's `kickoff` calls its parent's; a stream calls `kickoff` again when iterated.
    is_open = state.crew is crew and state.tool is None
    if is_open or streams or not (options or context.frames):
        with context.entered():
            yield kickoff
        return
    with concealing(inputs or crew._inputs), kicked_off(options, kickoff) as run:
        if binding and run:
            binding.started(run)
        yield kickoff


def _inputs(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return args[0] if args else kwargs.get("inputs")


@wrap(Crew, "kickoff")
def _start(original: Original, crew: Crew, /, *args: Any, **kwargs: Any) -> Any:
    with _kickoff(crew, _inputs(args, kwargs), streams=crew.stream) as kickoff:
        kickoff.output = original(crew, *args, **kwargs)
    return kickoff.output


@wrap(Crew, "akickoff")
async def _start_async(original: Original, crew: Crew, /, *args: Any, **kwargs: Any) -> Any:
    with _kickoff(crew, _inputs(args, kwargs), streams=crew.stream) as kickoff:
        kickoff.output = await original(crew, *args, **kwargs)
    return kickoff.output


@wrap(Crew, "replay")
def _replay(original: Original, crew: Crew, /, *args: Any, **kwargs: Any) -> Any:
    with _kickoff(crew, _inputs(args[1:], kwargs), streams=False) as kickoff:
        kickoff.output = original(crew, *args, **kwargs)
    return kickoff.output


@wrap(own_asyncio(crewai.crew), "to_thread")
async def _start_in_thread(original: Original, work: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`kickoff_async`, streamed or not, sends `kickoff` to a thread."""
    if isinstance(crew := getattr(work, "__self__", None), Crew):
        binding, context = binding_of(crew), current_context()
        gates = context.gates if context else []
        if options := options_for(binding.options if binding else None):
            gates.append(options.gate)
        if gates and may_wait(gates, [*tools_of(crew), *crew.tasks]):
            original = in_own_thread
    return await original(work, *args, **kwargs)


@wrap(crewai.crew, "prepare_kickoff")
def _refuse_ungoverned(original: Original, crew: Crew, /, *args: Any, **kwargs: Any) -> Any:
    """Every start of a crew comes here, also one that went round the wrappers above."""
    context = current_context()
    if binding_of(crew) and not (context and state_of(context).crew is crew):
        raise BadInput(
            "This crew is instrumented, but was started in a way that sealtrail cannot follow. "
            "Call crew.kickoff() after instrument(), and give each thread its own crew.copy()."
        )
    if saved(crew).get(_HAD_POLICY) and not binding_of(crew):
        require_policy(
            "This crew comes from a checkpoint of one that ran under a policy. "
            "Call instrument(crew, trail, policy) on it before you start it."
        )
    return original(crew, *args, **kwargs)


@wrap(Crew, "copy")
def _copy(original: Original, crew: Crew, /, *args: Any, **kwargs: Any) -> Any:
    copy = original(crew, *args, **kwargs)
    _hand_on(crew, copy)
    return copy


@wrap(runtime, "_sync_checkpoint_fields")
def _save(original: Original, entity: object, /) -> None:
    """`Crew.from_checkpoint()` has only the file to go by."""
    original(entity)
    if isinstance(entity, Crew) and ((binding := binding_of(entity)) or current_context()):
        save_names_and_marks(entity)
        if binding:
            saved(entity)[_HAD_POLICY] = binding.options.gate.enforces


@wrap(crewai.crew, "apply_checkpoint")
def _restore(original: Original, crew: Crew, /, *args: Any, **kwargs: Any) -> Any:
    """`kickoff(from_checkpoint=...)` runs a new crew, built from the file, in place of `crew`."""
    restored = original(crew, *args, **kwargs)
    if restored is None:
        return None
    _hand_on(crew, restored)
    restore_names_and_marks(crew, restored)
    if (context := current_context()) and (state := state_of(context)).crew is crew:
        state.crew = restored
    return restored


@wrap(StreamingOutputBase, "__init__")
@wrap(StreamSessionBase, "__init__")
def _stream(original: Original, stream: Any, /, *args: Any, **kwargs: Any) -> None:
    """A stream's work starts where it is first iterated, which may be outside its `with` block."""
    original(stream, *args, **kwargs)
    if context := current_context():
        if stream._sync_iterator is not None:
            stream._sync_iterator = _iterate_in(context, stream._sync_iterator)
        if stream._async_iterator is not None:
            stream._async_iterator = _aiterate_in(context, stream._async_iterator)


def _iterate_in(context: Context, chunks: Any) -> Iterator[Any]:
    with closing(chunks):
        with _back_in(context):
            first = next(chunks, None)
        if first is not None:
            yield first
            yield from chunks


async def _aiterate_in(context: Context, chunks: Any) -> AsyncIterator[Any]:
    async with aclosing(chunks):
        with _back_in(context):
            first = await anext(chunks, None)
        if first is not None:
            yield first
            async for chunk in chunks:
                yield chunk


def _back_in(context: Context) -> AbstractContextManager[Any]:
    if obstacle := context.obstacle():
        raise obstacle
    here = current_context()
    is_inside = here and state_of(here).is_within(state_of(context))
    return nullcontext() if is_inside else entered(context)
