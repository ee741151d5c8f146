"""`X-Twilio-Signature`, made with an account's auth token or with one of its shared keys."""

import hashlib
from collections.abc import Mapping, Sequence
from urllib.parse import urlparse

from aiohttp import web

from voicecache import InputError, MissingExtraError

Secrets = str | Sequence[str]


class Signatures:
    """The main account's secrets may sign for any account, and a subaccount's only for itself."""

    def __init__(
        self, token: str, keys: Secrets, subaccounts: Mapping[str, Secrets], stream_url: str
    ) -> None:
        try:
            from twilio import request_validator as library
        except ImportError:
            raise MissingExtraError("Twilio", "twilio") from None
        self._library = library
        self._own = token, *_listed("shared_keys", keys)
        self._subaccounts = {sid: _listed("subaccounts", it) for sid, it in subaccounts.items()}
        # A stream's request does not say whose it is, but all that it signs is the same URL. Twilio
        # may sign that with a slash at its end, and with or without the port.
        urls = [
            spelt(urlparse(url))
            for url in (stream_url, stream_url + "/")
            for spelt in (library.add_port, library.remove_port)
        ]
        self._of_streams = {
            _digest(library.RequestValidator(secret).compute_signature(url, {}, algorithm))
            for secrets in (self._own, *self._subaccounts.values())
            for secret in secrets
            for url in urls
            for algorithm in (library.HMAC_SHA1, library.HMAC_SHA256)
        }

    def check_webhook(self, request: web.Request, url: str, form: object, account: str) -> None:
        library = self._library
        signature = request.headers.get(library.SIGNATURE_HEADER, "")
        settings = request.headers.get(library.SIGNATURE_SETTINGS_HEADER)
        algorithm = library.get_signature_algorithm(settings).upper()
        # The library would log an unknown algorithm, which is a stranger's text.
        if algorithm not in (library.HMAC_SHA1, library.HMAC_SHA256) or not any(
            library.RequestValidator(secret).validate(url, form, signature, algorithm)
            for secret in (*self._own, *self._subaccounts.get(account, ()))
        ):
            raise _refusal()

    def check_stream(self, request: web.Request) -> None:
        if _digest(request.headers.get(self._library.SIGNATURE_HEADER, "")) not in self._of_streams:
            raise _refusal()


def _listed(argument: str, secrets: Secrets) -> tuple[str, ...]:
    listed = tuple(secrets) if isinstance(secrets, list | tuple) else (secrets,)
    if not all(isinstance(each, str) and each.strip() for each in listed):
        raise InputError(f"{argument} must hold secrets, and none may be empty")
    return tuple(map(str, listed))


def _digest(signature: str) -> bytes:
    """The time that it takes to look one up says nothing of a signature."""
    return hashlib.sha256(signature.encode(errors="surrogateescape")).digest()


def _refusal() -> web.HTTPForbidden:
    return web.HTTPForbidden(text="the Twilio signature is missing or wrong")
