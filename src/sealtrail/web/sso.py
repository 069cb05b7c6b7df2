"""Sign-in by a proxy that has identified the person, and names them in a header."""

from __future__ import annotations

import hmac
import re

from starlette.datastructures import Headers

from sealtrail.errors import BadInput
from sealtrail.web.tokens import Person, checked_name, digest, is_operator

SECRET_VARIABLE = "SEALTRAIL_PROXY_SECRET"
SECRET_HEADER = "X-Sealtrail-Proxy-Secret"
MIN_SECRET = 32


class Proxy:
    """Anyone can send a header, so these count only beside the secret that the proxy adds."""

    def __init__(self, identity_header: str, roles_header: str | None, secret: str) -> None:
        for header in filter(None, (identity_header, roles_header)):
            if not re.fullmatch(r"[\w-]+", header, re.ASCII):
                raise BadInput(f"{header!r} is not a header's name, such as X-Forwarded-Email.")
        if len(secret.strip()) < MIN_SECRET:
            raise BadInput(
                f"--identity-header needs a secret of at least {MIN_SECRET} characters in"
                f" {SECRET_VARIABLE}. Make one with `openssl rand -hex 32`, and have the proxy"
                f" send it as the header {SECRET_HEADER}."
            )
        self._identity, self._roles, self._secret = identity_header, roles_header, digest(secret)

    def person(self, headers: Headers) -> Person | None:
        """`None` if the proxy names nobody. `BadInput` if what it sent cannot be relied on."""
        names = _values(headers, self._identity)
        offered = digest(headers.get(SECRET_HEADER, ""))
        if not (hmac.compare_digest(offered, self._secret) and any(names)):
            return None
        listed = _values(headers, self._roles) if self._roles else []
        if len(names) > 1 or len(listed) > 1:  # One of them would be the browser's own.
            raise BadInput(
                "The proxy must replace the identity and roles headers, not add to them."
            )
        roles = tuple(filter(None, map(str.strip, "".join(listed).split(","))))
        may_resume = self._roles is None or is_operator(roles)
        return Person(checked_name(names[0]), roles, "proxy", may_resume=may_resume)


def _values(headers: Headers, name: str) -> list[str]:
    """Proxies send UTF-8, which the server has read as Latin-1."""
    return [each.encode("latin-1").decode(errors="replace") for each in headers.getlist(name)]
