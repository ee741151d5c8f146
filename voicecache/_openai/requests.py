"""The parts of a request that cannot change its answer, and so are left out of keys."""

from collections.abc import Iterable, Mapping
from functools import reduce
from typing import Any

#: Fields that choose the form of a chat reply and not its words.
FORM = ("stream", "stream_options")
#: Fields in which a client names its end user.
END_USER = ("user", "safety_identifier")


def is_operational(field: str) -> bool:
    """Whether it only says how to log, bill or route."""
    return field in ("metadata", "store", "service_tier") or field.startswith("prompt_cache_")


def is_echoed(field: str) -> bool:
    """Whether a Responses reply repeats it, although it may differ between requests of one key."""
    return field in ("metadata", *END_USER) or field.startswith("prompt_cache_")


def without_call_ids(
    messages: Iterable[Mapping[str, Any]], fields: Iterable[str] = ("tool_call_id",)
) -> list[Mapping[str, Any]]:
    """With each id replaced by its rank, which keeps results tied to their calls."""
    ranks: dict[str, int] = {}

    def ranked(holder: Any, field: str) -> Any:
        if not isinstance(holder, Mapping) or field not in holder:
            return holder
        return {**holder, field: ranks.setdefault(repr(holder[field]), len(ranks))}

    keyed = []
    for message in messages:
        if isinstance(calls := message.get("tool_calls"), list):
            message = {**message, "tool_calls": [ranked(call, "id") for call in calls]}
        keyed.append(reduce(ranked, fields, message))
    return keyed
