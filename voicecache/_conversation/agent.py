"""An agent: providers, tools and an authority, ready to take any number of calls."""

from collections.abc import Iterable

from voicecache._cache.voice_cache import VoiceCache
from voicecache._call.tools import check_invalidates
from voicecache._conversation.answer import AgentParts
from voicecache._conversation.conversation import Conversation
from voicecache._conversation.tool import Tool
from voicecache._model.context import Context, checked_name
from voicecache._model.errors import InputError
from voicecache._speech.text.normalisation import checked_text
from voicecache.ports import Authority, Responder, Sink, Synthesizer


class Agent:
    """`instructions` is the system message. Without a `responder`, the agent can only `say`."""

    def __init__(
        self,
        cache: VoiceCache,
        *,
        synthesizer: Synthesizer,
        authority: Authority,
        responder: Responder | None = None,
        instructions: str = "",
        tools: Iterable[Tool] = (),
    ) -> None:
        _require("cache", cache, "gate")
        self._cache = cache
        _require("synthesizer", synthesizer, "revision", "word_times", "synthesize")
        _require("authority", authority, "check", "refresh", "watch")
        checked_name("the synthesizer's revision", synthesizer.revision)
        if responder is not None:
            _require("responder", responder, "revision", "respond")
            checked_name("the responder's revision", responder.revision)
        self._parts = AgentParts(
            cache=cache,
            synthesizer=synthesizer,
            authority=authority,
            responder=responder,
            instructions="" if instructions == "" else checked_text(instructions),
            tools=_checked_tools(tools),
        )

    def conversation(self, context: Context, sink: Sink) -> Conversation:
        """A call, to be used in `async with`."""
        _require("sink", sink, "format", "writable", "attach", "submit", "clear", "wait_writable")
        return Conversation(self._parts, context, sink)


def _require(role: str, given: object, *members: str) -> None:
    if missing := [member for member in members if not hasattr(given, member)]:
        raise InputError(f"the {role} ({type(given).__name__}) lacks {', '.join(missing)}")


def _checked_tools(given: Iterable[Tool]) -> tuple[Tool, ...]:
    tools = tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else None
    if tools is None or not all(isinstance(tool, Tool) for tool in tools):
        raise InputError("tools must be a list of what Tool.read and Tool.write return")
    names = [tool.name for tool in tools]
    for tool in tools:
        if names.count(tool.name) > 1:
            raise InputError(f"two tools are named {tool.name}")
    reads = [tool.name for tool in tools if not tool._writes]
    check_invalidates((tool._offer for tool in tools), reads)
    return tools
