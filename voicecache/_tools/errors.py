"""Whether a read's result reports a failure. Such a result goes to the model, and is not stored.

A result that only looks like one, such as an order whose status is "failed", costs a miss.
"""

import json
import re

_PROBLEMS = {"error", "errors", "err", "exception", "iserror", "errormessage", "errorcode", "fault"}
_SUCCESS = {"ok", "success", "succeeded"}
_STATUS = {"status", "statuscode", "code", "type", "result", "outcome"}
_FAILED = re.compile(r"error|err|fail(ed|ure)?|timeout|timed.out|unavailable|[45]\d\d", re.I)
_OPENING = re.compile(
    r"\W{0,3}(\w*(error|exception)\b|fail(ed|ure)\b|traceback\b|an error\b|timed out|timeout\b)",
    re.I,
)
_MAX_DEPTH = 3


def is_error(result: object, depth: int = 0) -> bool:
    if depth > _MAX_DEPTH:
        return False
    if isinstance(result, list):  # a value paired with an error, or a list of errors
        return any(is_error(item, depth + 1) for item in result[:2])
    if isinstance(result, dict):
        return any(_reports_failure(name, value) for name, value in result.items())
    if not isinstance(result, str):
        return False
    if not result.lstrip().startswith(("{", "[")):
        return _OPENING.match(result) is not None
    try:
        return is_error(json.loads(result), depth + 1)
    except (ValueError, RecursionError):
        return _OPENING.match(result) is not None


def _reports_failure(name: str, value: object) -> bool:
    name = name.lower().replace("_", "")
    if name in _PROBLEMS:
        return bool(value)
    if name in _SUCCESS:
        return value is False
    return name in _STATUS and isinstance(value, str | int) and bool(_FAILED.fullmatch(str(value)))
