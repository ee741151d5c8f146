"""`voicecache key`."""

import json
import re
import secrets
import sys
from typing import Annotated

import typer

from voicecache._model.context import checked_name


def key(
    tenant: Annotated[str, typer.Option(help="The tenant that the key belongs to.")],
    subject: Annotated[str, typer.Option(help="Who holds it. Entries are private to a subject.")],
    as_json: Annotated[
        bool, typer.Option("--json", help="Print the key and its digest as one JSON object.")
    ] = False,
) -> None:
    """Make a gateway key. Its table for the configuration goes to stdout, and the key to stderr."""
    from voicecache._gateway.principals import key_digest

    made = f"vc-{secrets.token_urlsafe(32)}"
    principal = {
        "key_sha256": key_digest(made),
        "tenant": checked_name("--tenant", tenant),
        "subject": checked_name("--subject", subject),
    }
    if as_json:
        print(json.dumps({"key": made, **principal}))
        return
    print(f"The key, which is shown only now: {made}", file=sys.stderr)
    print("\n[[principals]]")
    for name, value in principal.items():
        print(f"{name} = {_toml_string(value)}")


def _toml_string(text: str) -> str:
    """In ASCII, whatever the terminal's encoding."""
    return '"' + re.sub(r'[^ -~]|["\\]', lambda match: f"\\U{ord(match[0]):08x}", text) + '"'


def register(app: typer.Typer) -> None:
    app.command()(key)
