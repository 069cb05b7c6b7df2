"""`sealtrail mcp` and `sealtrail tools`."""

from __future__ import annotations

import gc
import json
from contextlib import ExitStack
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sealtrail.cli.common import (
    By,
    Headers,
    JsonOption,
    Reason,
    TrailArgument,
    argument,
    flag,
    open_for_person,
    open_trail,
    option,
    parse_headers,
    print_json,
    say,
)
from sealtrail.errors import BadInput

if TYPE_CHECKING:
    from sealtrail.policy import Policy, Published
    from sealtrail.trail import Record

app = typer.Typer()
group = typer.Typer(help="See MCP tools' definitions, and accept changes.", no_args_is_help=True)
app.add_typer(group, name="tools")

PolicyFile = Annotated[str | None, option("FILE", "A Cedar file. Default: only record.")]
PublishedName = Annotated[str | None, option("NAME", "Follow this published policy instead.")]
Metadata = Annotated[list[str] | None, option("KEY=VALUE", "For context.metadata.")]
CaptureMode = Annotated[str, option("MODE", "full, or metadata to store no content.")]
ApprovalTimeout = Annotated[float, option("SECONDS", "When a request expires.")]
Webhook = Annotated[str | None, option("URL", "Where to announce each request.")]
Timezone = Annotated[str | None, option("ZONE", "Of context.time. Default: UTC.")]
Shadow = Annotated[bool, flag("--shadow", help="Record, and enforce nothing.")]


def chosen_policy(file: str | None, published: str | None) -> Policy | Published | None:
    if file is None and published is None:
        return None
    from sealtrail.policy import Policy

    if file is not None and published is not None:
        raise BadInput("Give either --policy FILE or --published NAME, not both.")
    return Policy.published(published or "") if file is None else Policy.load(file)


def given_metadata(pairs: list[str] | None) -> dict[str, str]:
    if not pairs:  # Some clients start the proxy for each call, so what it imports counts.
        return {}
    from sealtrail.views import parse_metadata

    return parse_metadata(pairs)


@app.command()
def mcp(
    location: TrailArgument,
    server: Annotated[
        list[str] | None, argument("-- SERVER_COMMAND...", "The server's command, or its URL.")
    ] = None,
    policy: PolicyFile = None,
    published: PublishedName = None,
    url: Annotated[str | None, typer.Option(help="A streamable-HTTP server's address.")] = None,
    header: Headers = None,
    agent: Annotated[str, option("ROLE", "Who the policy takes the client for.")] = "agent",
    name: Annotated[str | None, typer.Option(help="What to call the server and its runs.")] = None,
    work: Annotated[
        str | None,
        option("NAME", "Sessions with this name count as one run. Default: those of one client."),
    ] = None,
    per_session: Annotated[bool, flag("--per-session", help="Count each session alone.")] = False,
    metadata: Metadata = None,
    capture: CaptureMode = "full",
    approval_timeout: ApprovalTimeout = 3600,
    webhook: Webhook = None,
    timezone: Timezone = None,
    shadow: Shadow = False,
) -> None:
    """Put the gate in front of an MCP server, on standard input and output."""
    from sealtrail.mcp.command import head_start, is_url

    if url and server:
        raise BadInput("Give either --url or a command, not both.")
    if server and is_url(server[0]) and len(server) > 1:
        raise BadInput("Nothing follows the server's URL. Put the options before the --.")
    target = server[0] if server and is_url(server[0]) else url or server or []
    headers = parse_headers(header)
    options: dict[str, Any] = {"timezone": timezone} if timezone else {}
    with ExitStack() as stack:
        started = stack.enter_context(head_start(target, location))
        from sealtrail.gate import Gate
        from sealtrail.mcp.session import serve
        from sealtrail.trail import Trail

        facts = given_metadata(metadata)
        gc.freeze()  # The client waits for the exit, most of which would go on collecting modules.
        trail = stack.enter_context(Trail(location, capture.lower()))
        gate = Gate(
            trail,
            chosen_policy(policy, published),
            approval_timeout=approval_timeout,
            webhook=webhook,
            shadow=shadow,
            **options,
        )
        serve(
            gate,
            started,
            agent=agent.strip(),
            name=name,
            metadata=facts,
            headers=headers,
            work=work,
            per_session=per_session,
        )


@group.command("list")
def list_tools(location: TrailArgument, as_json: JsonOption = False) -> None:
    """Show each tool's definition by id, and how any has changed."""
    from sealtrail.mcp import definitions

    with open_trail(location) as trail:
        found = definitions(trail)
        if as_json:
            print_json([{**d.to_dict(), "definition": trail.get(d.index).content} for d in found])
            return
        for each in found:
            status = "accepted" if each.accepted else "CHANGED "
            line = f"{each.id}  {status}  {each.tool}, of {each.server} (record {each.index})"
            say(line, None if each.accepted else "yellow")
            if each.accepted:
                before = each.index
            else:
                _show_change(trail.get(before), trail.get(each.index))
    if any(each.changed for each in found):
        say("Accept a definition with: sealtrail tools accept TRAIL ID")
    elif not found:
        say("No MCP server has listed a tool on this trail.")


@group.command()
def accept(
    location: TrailArgument,
    definition: Annotated[str, argument("ID", "From `tools list`.")],
    by: By = None,
    reason: Reason = "",
    as_json: JsonOption = False,
) -> None:
    """Accept one definition of a changed tool, which clears context.tool.changed."""
    from sealtrail import mcp

    with open_for_person(location) as trail:
        accepted = mcp.accept(trail, definition, by=by, reason=reason)
    if as_json:
        print_json([{**each.to_dict(), "accepted": True, "changed": False} for each in accepted])
        return
    for each in accepted:
        say(f"Accepted definition {each.id} of {each.tool}, of {each.server}.")


def _show_change(before: Record, after: Record) -> None:
    from difflib import unified_diff

    old, new = (
        json.dumps(record.content, indent=2, sort_keys=True, ensure_ascii=False).split("\n")
        for record in (before, after)
    )
    for line in list(unified_diff(old, new, n=2, lineterm=""))[2:]:
        say(f"    {line}", {"+": "green", "-": "red"}.get(line[0]))
    if any(r.content is None or {"cut", "redacted"} & r.capture.keys() for r in (before, after)):
        say("    The trail does not hold both definitions whole, so more may differ.", "yellow")
