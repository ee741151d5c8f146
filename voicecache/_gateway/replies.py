"""The rules for a model's reply, which chat and Responses share: its keys, and what is stored."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from voicecache._fills.core import Core
from voicecache._gateway.upstream import Upstream
from voicecache._model.context import Context
from voicecache._model.outcomes import Sharing
from voicecache._openai.events import parsed
from voicecache._openai.expectation import ExpectedReply
from voicecache.ports import Key


@dataclass(frozen=True, slots=True, repr=False)
class ReplyScope:
    """Who asks which model, and who may reuse the reply."""

    core: Core
    upstream: Upstream
    context: Context
    sharing: Sharing
    #: The tools that change nothing.
    reads: frozenset[str]

    def keys(self, question: str, request: object, forms: Iterable[object]) -> list[Key]:
        """The key of the reply, and then the key of its exact bytes in each of `forms`."""
        keys, context = self.core.keys, self.context
        topic = keys.text_topic(context.tenant, question)
        access = sorted(context.permissions), context.locale, context.source_revision
        # So that a proposal is not replayed once its tool is no longer a read.
        request = (request, sorted(self.reads)) if self.reads else request
        reply = "proxy", access, self.upstream.identity, request
        contents = [reply, *((*reply, form) for form in forms)]
        return [keys.scoped(context, "response", self.sharing, topic, each) for each in contents]

    def may_store(self, expected: ExpectedReply, completion: Any) -> bool:
        """Any tool but a declared read may write, so a reply that proposes one is not stored."""
        return expected.is_met_by(completion) and all(
            self._is_read(call)
            for choice in completion["choices"]
            for call in choice["message"].get("tool_calls") or ()
        )

    def _is_read(self, call: object) -> bool:
        match call:
            case {"function": {"name": str(name), "arguments": str(arguments)}}:
                return name in self.reads and isinstance(parsed(arguments or "{}"), dict)
        return False


def offers_tools(fields: dict[str, Any]) -> bool:
    """Any of them may write, and two callers must not be handed the same proposal."""
    return bool(fields.get("tools") or fields.get("functions"))


def last_question(messages: list[dict[str, Any]]) -> str:
    """The text of the user's latest message, by which a purge finds the entry."""
    asked = (each.get("content") for each in reversed(messages) if each.get("role") == "user")
    content = next(asked, None)
    if isinstance(content, list):
        texts = (part.get("text") for part in content if isinstance(part, dict))
        return " ".join(text for text in texts if isinstance(text, str))
    return content if isinstance(content, str) else ""
