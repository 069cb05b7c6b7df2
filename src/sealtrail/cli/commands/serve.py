"""`sealtrail serve`."""

from __future__ import annotations

import os
from contextlib import suppress
from ipaddress import ip_address
from typing import Annotated

import typer

from sealtrail.cli.common import KeyOption, TrailArgument, flag, open_trail, option, say
from sealtrail.errors import BadInput
from sealtrail.extras import needs_extra

app = typer.Typer()
_SSO = "Single sign-on, with SEALTRAIL_PROXY_SECRET"


@app.command()
def serve(
    location: TrailArgument,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 8765,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    allow_host: Annotated[
        list[str] | None, option("NAME", "Another name that browsers reach this server by.")
    ] = None,
    read_only: Annotated[
        bool, flag("--read-only", help="Let nobody answer, stop or resume.")
    ] = False,
    named_only: Annotated[
        bool, flag("--named-only", help="Print no token: admit only those of `tokens add`.")
    ] = False,
    public_url: Annotated[
        str | None, option("URL", "Where people reach this server, behind a proxy.")
    ] = None,
    alert: Annotated[
        list[str] | None,
        option("URL", "Post alerts here. May be repeated.", envvar="SEALTRAIL_ALERT_URL"),
    ] = None,
    identity_header: Annotated[
        str | None,
        option("NAME", "The header in which an SSO proxy names the person.", rich_help_panel=_SSO),
    ] = None,
    roles_header: Annotated[
        str | None, option("NAME", "The header that lists their roles.", rich_help_panel=_SSO)
    ] = None,
    key: KeyOption = None,
) -> None:
    """Serve the dashboard: runs as they happen, the approvals inbox and the stop switch."""
    with needs_extra("dashboard", "The dashboard"):
        from sealtrail.web import server
        from sealtrail.web.alerts import Sender, signing_secret
        from sealtrail.web.app import create_app
        from sealtrail.web.sso import SECRET_VARIABLE, Proxy
    from sealtrail.gate import current_user
    from sealtrail.outbound import host_of, http_address
    from sealtrail.trail.keys import parse_verifiers
    from sealtrail.web.tokens import Tokens

    if roles_header and not identity_header:
        raise BadInput("--roles-header needs --identity-header, to say whose roles they are.")
    hosts = [host, *(allow_host or ())]
    if public_url:
        parts = http_address(public_url)
        if not parts or parts.path.strip("/") or parts.query or parts.fragment or parts.username:
            raise BadInput("--public-url is the root of a site, such as https://audit.example.com.")
        hosts.append(host_of(public_url))
    secret = os.environ.get(SECRET_VARIABLE, "")
    proxy = Proxy(identity_header, roles_header, secret) if identity_header else None
    trusted = parse_verifiers(key) if key else None
    with open_trail(location, write=not read_only) as trail, server.listen(host, port) as listener:
        tokens = Tokens(trail)
        address = server.address(listener)
        site, home = (public_url or address).strip(), trail.keys.home
        senders = [
            Sender(trail, url, site, signing_secret(home)) for url in dict.fromkeys(alert or ())
        ]
        dashboard = create_app(
            trail, tokens, hosts=hosts, key=trusted, proxy=proxy, senders=senders
        )
        if not named_only:
            address += f"?token={tokens.add_unsaved(current_user())}"
        if not ip_address(listener.getsockname()[0]).is_loopback:
            warning = "Other machines can connect, over plain HTTP. Put a TLS proxy in front."
            say(warning, "yellow", stderr=True)
        with suppress(KeyboardInterrupt):
            say(address)
            say(f"Open that to see {trail.location}. Ctrl-C stops the server.", stderr=True)
            server.serve(dashboard, listener)
