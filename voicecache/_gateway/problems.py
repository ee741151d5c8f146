"""Every way that a request is turned down, in OpenAI's error shape."""

import logging
from collections.abc import Mapping
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler

from voicecache._model.errors import InputError, ProviderError, Refused, VoiceCacheError
from voicecache._model.events import log_failure
from voicecache._model.outcomes import Outcome
from voicecache._openai.events import parsed

#: The characters of an upstream's error page that become the message.
MAX_QUOTED = 2000
_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


class Problem(VoiceCacheError):
    def __init__(self, status: int, code: str, message: str, param: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.param = param
        self.headers: dict[str, str] = {}
        if status == 401:
            self.headers["WWW-Authenticate"] = "Bearer"
        elif status in (429, 503):
            self.headers["Retry-After"] = "1"

    def response(self) -> web.Response:
        return web.json_response(self._shaped(), status=self.status, headers=self.headers)

    def _shaped(self) -> dict[str, Any]:
        kind = "server_error" if self.status >= 500 else "invalid_request_error"
        error = {
            "message": str(self),
            "type": _TYPES.get(self.status, kind),
            "param": self.param,
            "code": self.code,
        }
        return {"error": error}


class UpstreamProblem(Problem):
    """The upstream's own refusal. Its body is passed on, in OpenAI's shape."""

    def __init__(self, status: int, headers: Mapping[str, str], body: bytes) -> None:
        super().__init__(status, "upstream_error", f"the upstream answered with status {status}")
        self.headers = dict(headers)
        self._body = body

    def mentions(self, text: str) -> bool:
        return text.encode() in self._body

    def _shaped(self) -> dict[str, Any]:
        ours, theirs = super()._shaped()["error"], parsed(self._body)
        said = self._body.decode(errors="replace").strip()[:MAX_QUOTED]
        match theirs:
            case {"error": {"message": str()} as error}:
                return {**theirs, "error": ours | error}
            case {"error": str(text)} | {"message": str(text)} | {"detail": str(text)}:
                said = text
        others = theirs if isinstance(theirs, dict) else {}
        return others | {"error": ours | {"message": said or str(self)}}


def as_problem(error: Exception) -> Problem:
    match error:
        case Problem():
            return error
        case Refused(outcome=Outcome.DENIED):
            return Problem(401, "invalid_api_key", "this key was revoked")
        case Refused():
            return Problem(503, error.outcome, f"try again shortly ({error.reason})")
        case ProviderError():
            return Problem(502, "upstream_failed", str(error))
        case InputError():
            return Problem(400, "invalid_request", str(error))
        case web.HTTPException():
            problem = Problem(
                error.status, error.reason.lower().replace(" ", "_"), error.text or error.reason
            )
            if "Allow" in error.headers:
                problem.headers["Allow"] = error.headers["Allow"]
            return problem
    log_failure("a request", error, logging.ERROR)
    return Problem(500, "internal_error", "the gateway failed")


@web.middleware
async def explain(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except ConnectionError:
        return web.Response(status=400)  # the client has gone, so nobody reads this
    except Exception as error:
        return as_problem(error).response()
