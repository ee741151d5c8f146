"""`voicecache key`."""

import json
import secrets
import sys
from typing import Annotated

import typer

from voicecache._io.toml import toml_table
from voicecache._model.context import checked_name
from voicecache._model.errors import InputError


def key(
    tenant: Annotated[
        list[str], typer.Option(help="The tenant that the key belongs to. With --admin, several.")
    ],
    subject: Annotated[
        str | None, typer.Option(help="Who holds a caller's key. Entries are private to a subject.")
    ] = None,
    admin: Annotated[
        bool, typer.Option("--admin", help="Make a key for the phrase library's page instead.")
    ] = False,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print the key and its digest as one JSON object.")
    ] = False,
) -> None:
    """Make a gateway key. Its table for the configuration goes to stdout, and the key to stderr."""
    from voicecache._gateway.principals import key_digest

    made = f"vc-{secrets.token_urlsafe(32)}"
    tenants = [checked_name("--tenant", each) for each in dict.fromkeys(tenant)]
    fields: dict[str, str | list[str]] = {"key_sha256": key_digest(made)}
    if admin == (subject is not None):
        raise InputError("give either --subject, for a caller's key, or --admin")
    if admin:
        fields["tenants"] = tenants
    elif len(tenants) > 1:
        raise InputError("a caller's key has one --tenant")
    else:
        fields |= {"tenant": tenants[0], "subject": checked_name("--subject", subject)}
    if as_json:
        print(json.dumps({"key": made, **fields}))
        return
    print(f"The key, which is shown only now: {made}", file=sys.stderr)
    print(toml_table("admins" if admin else "principals", fields))


def register(app: typer.Typer) -> None:
    app.command()(key)
