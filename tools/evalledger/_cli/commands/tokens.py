"""The `token` group, whose tokens sign people and services in to the API."""

import re
from typing import Annotated

from typer import Argument, Option

from evalledger._backend.connection import fetch_all, open_api
from evalledger._cli.command_set import CommandSet
from evalledger._cli.formatting import table, to_minute
from evalledger._cli.options import PrincipalName, parse_duration
from evalledger._cli.outcome import Outcome
from evalledger._cli.terminal import tell
from evalledger_schemas.errors import BadInputError

app = CommandSet()
group = app.group("token", "Create, list and revoke API tokens.")


@group.command("create")
def create_token(
    principal: PrincipalName,
    expires: Annotated[
        str, Option(metavar="AFTER", help="When it expires: a time such as 90d, 12h, 30m or 45s, or `never`.")
    ] = "90d",
) -> Outcome:
    """Create a token for a member of the team.

    It is shown only once, and nothing else is printed on standard output.
    """
    lifetime_seconds = parse_duration(expires, "--expires")
    with open_api(writing=True) as api:
        issued = api.tokens.create(principal, lifetime_seconds=lifetime_seconds)
    expiry = f"expires at {to_minute(issued.expires_at)} UTC" if issued.expires_at else "never expires"
    tell(f"Created token {issued.id} for {issued.name}. It {expiry}, and is shown only now.")
    return Outcome(issued.model_dump(), [issued.token], reveals_credential=True)


@group.command("list")
def list_tokens() -> Outcome:
    """List the tokens, without their secrets."""
    with open_api() as api:
        tokens = sorted(fetch_all(api.tokens.page), key=lambda token: token.issued_at)
    rows = [
        (
            token.id,
            token.status,
            to_minute(token.issued_at),
            to_minute(token.expires_at) if token.expires_at else "never",
            token.name or "removed",
        )
        for token in tokens
    ]
    headings = ("TOKEN", "STATUS", "ISSUED (UTC)", "EXPIRES (UTC)", "PRINCIPAL")
    return Outcome({"tokens": [token.model_dump() for token in tokens]}, table(headings, rows))


@group.command("revoke")
def revoke_token(token: Annotated[str, Argument(metavar="ID", help="A token's id, or the token itself.")]) -> Outcome:
    """Make a token stop working at once."""
    parts = re.fullmatch(r"(?:evl_.*_)?([0-9a-f]{16})(?:_[0-9a-f]{64})?", token.strip().lower())
    if not parts:
        raise BadInputError(
            "token_not_found", "that is neither a token nor a token's id; `evalledger token list` lists them"
        )
    with open_api(writing=True) as api:
        revoked = api.tokens.revoke(parts[1])
    return Outcome(revoked.model_dump(), [f"Revoked token {revoked.id}."])
