"""LiveKit's chat context as a call's history: results that are on their way, and forgetting."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from livekit.agents import AgentSession, llm

from voicecache._call.tools import ToolUse
from voicecache.ports import Message
from voicecache.runtimes._prompt import as_history
from voicecache.runtimes.livekit._internals import live_items


class SessionHistory:
    def __init__(self) -> None:
        self.session: AgentSession[Any] | None = None
        self._writes: dict[str, tuple[llm.FunctionCall, ToolUse]] = {}
        #: Items made before these times are forgotten: all of them, or those of reads.
        self._all_before = self._reads_before = 0.0

    def expect(self, call: llm.FunctionCall, write: ToolUse) -> None:
        self._writes[call.call_id] = call, write

    def up_to_date(self, items: Sequence[llm.ChatItem]) -> list[llm.ChatItem]:
        """A request's items, with the result of each write in the place of LiveKit's "running"."""
        current: list[llm.ChatItem] = []
        for item in filter(self._is_kept, items):
            if item.type == "function_call_output" and item.id.endswith("_running_output"):
                _, use = self._writes.get(item.call_id, (None, None))
                if use is not None and use.write is not None and use.write.result is not None:
                    value, problem = use.report()
                    told = {"output": problem or str(value), "is_error": bool(problem)}
                    item = item.model_copy(update=told)
            current.append(item)
        return current

    def forget_all(self) -> None:
        self._all_before = time.time()
        self.prune()

    def forget_reads(self) -> None:
        self._reads_before = time.time()
        self.prune()

    def prune(self) -> None:
        """Again whenever a speech ends, as an interrupted one adds its words and results late."""
        if self.session is None or not (self._all_before or self._reads_before):
            return
        _keep(self.session.history.items, self._is_kept)
        with suppress(RuntimeError):  # before the start
            _keep(live_items(self.session.current_agent), self._is_kept)

    def _is_kept(self, item: llm.ChatItem) -> bool:
        if item.type == "message":
            return item.role in ("system", "developer") or item.created_at >= self._all_before
        if item.type == "function_call" or item.type == "function_call_output":
            # A write's result goes by the time of its call, which may have been another person's.
            if write := self._writes.get(item.call_id):
                return write[0].created_at >= self._all_before
            return item.created_at >= max(self._all_before, self._reads_before)
        return True


def as_messages(chat: llm.ChatContext) -> tuple[Message, ...]:
    return as_history(chat.to_provider_format("openai")[0])


def _keep(items: list[llm.ChatItem], wanted: Callable[[llm.ChatItem], bool]) -> None:
    items[:] = filter(wanted, items)
