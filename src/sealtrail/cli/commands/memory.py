"""`sealtrail memory`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Literal

import typer

from sealtrail.cli.common import (
    JsonOption,
    TrailArgument,
    fail,
    flag,
    open_trail,
    option,
    print_json,
    say,
)
from sealtrail.jsondata import mapping
from sealtrail.text import utc

if TYPE_CHECKING:
    from sealtrail.memory import MemoryItem
    from sealtrail.trail import Record

app = typer.Typer()


@app.command()
def memory(
    location: TrailArgument,
    search: Annotated[str | None, option("WORDS", "Show the best matches for these words.")] = None,
    agent: Annotated[str | None, typer.Option(help="Only this agent's memories.")] = None,
    tag: Annotated[
        list[str] | None,
        typer.Option(help="Only memories with this tag. Repeat for any of several."),
    ] = None,
    all_tags: Annotated[bool, flag("--all-tags", help="Require every --tag.")] = False,
    important: Annotated[bool, flag("--important", help="Most important first.")] = False,
    limit: Annotated[int, typer.Option(min=0, help="Show at most this many.")] = 20,
    history: Annotated[
        str | None, option("ID", "Show who saved, changed and read one memory.")
    ] = None,
    rebuild: Annotated[
        bool, flag("--rebuild", help="Make the index anew from the signed records.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Show or search what the agents remember, newest first."""
    from sealtrail.memory import Memory

    if sum([search is not None, important, history is not None, rebuild]) > 1:
        fail("Give only one of --search, --important, --history and --rebuild.", 2)
    with open_trail(location, write=rebuild) as trail:
        memories = Memory(trail)
        if rebuild:
            count = memories.rebuild()
            done = f"Rebuilt the index. Memories: {count:,}."
            return print_json({"memories": count}) if as_json else say(done)
        if history is not None:
            return _show_history(
                memories.history(history.strip(), limit + 1), history, limit, as_json
            )
        match: Literal["any", "all"] = "all" if all_tags else "any"
        if search is None:
            look = memories.important if important else memories.recent
            items = look(limit, agent, tag, match=match)
            total = memories.count(agent, tag, match=match)
        else:
            items, total = memories.search(search, limit, agent, tag, match=match), 0
    if as_json:
        return print_json([item.to_dict() for item in items])
    for item in items:
        _show(item)
    if total > len(items):
        say(f"Showing {len(items):,} of {total:,}. Raise --limit for more.")
    elif not items:
        say("No memory matches." if search is not None or agent or tag else "No memories yet.")
    return None


def _show(item: MemoryItem) -> None:
    facts = [
        item.id,
        f"{item.time:%Y-%m-%d %H:%M} UTC",
        item.agent,
        f"importance {item.importance:g}",
        item.tags and f"tags {', '.join(item.tags)}",
        item.run and f"run {item.run}",
    ]
    say("  ".join(fact for fact in facts if fact), "cyan")
    for line in item.content.split("\n"):  # Indented, so that no text passes for a heading.
        say(f"    {line}", lines=True)


def _show_history(records: list[Record], id: str, limit: int, as_json: bool) -> None:
    if not records:
        fail(f"No memory has had the id {id!r}. `sealtrail memory TRAIL` shows the ids.", 2)
    older = len(records) > limit
    records = records[older:]
    if as_json:
        return print_json([record.to_dict() for record in records])
    if older:
        say(f"Showing the newest {limit:,}. Raise --limit for more.")
    for record in records:
        facts = [
            f"#{record.index}",
            utc(record.time),
            record.kind,
            record.actor and f"by {record.actor}",
            record.run and f"run {record.run}",
            "importance" in record.meta and f"importance {record.meta['importance']}",
            "(erased)" if record.erased else None,
            *(repr(v) for k, v in mapping(record.content).items() if k in ("text", "query")),
        ]
        say("  ".join(fact for fact in facts if fact))
    return None
