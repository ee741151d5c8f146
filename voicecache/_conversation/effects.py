"""The rules for running a tool, which the controller and the runtimes' adapters share."""

import asyncio
from collections.abc import Awaitable, Callable, Collection

from voicecache._model.context import Context
from voicecache._model.gate import Gate
from voicecache._model.keys import encode
from voicecache._model.outcomes import Sharing, WriteOutcome
from voicecache._tools.cache import Write, keyable


def seen_by_read(context: Context, sharing: Sharing) -> Context:
    """A read sees nothing that its key leaves out."""
    seen = context.replace(voice="-", voice_settings=())
    return seen.replace(subject="-", anonymous=True) if sharing is Sharing.TENANT else seen


class Unreported:
    """Writes that the caller has not been told about. Proposing one again is a retry."""

    def __init__(self) -> None:
        self._writes: dict[bytes, Write] = {}

    def ended(self) -> list[Write]:
        return [write for write in self._writes.values() if write.result is not None]

    async def settle(self) -> None:
        """Wait for the writes that outlived their turns."""
        for write in list(self._writes.values()):
            if write.result is None:
                await write

    def reported(self, writes: Collection[Write]) -> None:
        """A reply that knew of these has played to its end, so the same proposal is a new request.

        A write with an unknown outcome is never run again in this call.
        """
        self._writes = {
            identity: write
            for identity, write in self._writes.items()
            if write not in writes
            or write.result is None
            or write.result.outcome is WriteOutcome.INDETERMINATE
        }

    async def once(
        self,
        context: Context,
        name: str,
        arguments: object,
        *,
        gate: Gate,
        expires: float,
        confirm: Callable[[], Awaitable[bool]],
        timeout: float,
        start: Callable[[], Write],
    ) -> tuple[Write | None, bool]:
        """The write, or None if it was not confirmed, and whether it is an earlier proposal's.

        Raises `Refused`.
        """
        identity, action = encode((context.subject, name, keyable(arguments))), f"tool:{name}"
        await gate.admit(action)
        earlier = self._writes.get(identity)
        if earlier is not None and (await earlier).outcome is not WriteOutcome.NOT_STARTED:
            await gate.admit(action)
            return earlier, True
        async with asyncio.timeout(timeout):
            confirmed = await confirm()
        await gate.admit(action, expires=expires)
        if confirmed is not True:
            return None, False
        # A runtime runs one step's calls side by side, and a twin may have got here first.
        twin = self._writes.get(identity)
        if twin is not None and twin is not earlier:
            return twin, True
        write = self._writes[identity] = start()
        return write, False
