"""At most once: a write is not run again until the caller has been told of it."""

from collections.abc import Collection

from voicecache._model.context import Context
from voicecache._model.keys import encode
from voicecache._model.outcomes import WriteOutcome
from voicecache._tools.arguments import Validated, keyable
from voicecache._tools.cache import Write

#: A subject, and a tool's name with its validated arguments.
Identity = tuple[str, bytes]


def write_identity(context: Context, name: str, arguments: object) -> Identity:
    return context.subject, encode((name, keyable(Validated(arguments))))


class UnreportedWrites:
    """Writes that the caller has not been told about. Proposing one again is a retry."""

    def __init__(self) -> None:
        self._writes: dict[Identity, Write] = {}
        #: How many writes the call has started.
        self.started = 0

    @property
    def running(self) -> bool:
        return any(write.result is None for write in self._writes.values())

    def ended(self) -> list[Write]:
        return [write for write in self._writes.values() if write.result is not None]

    def earlier(self, identity: Identity) -> Write | None:
        """The same write, if it has run or may yet."""
        write = self._writes.get(identity)
        result = write.result if write else None
        return None if result and result.outcome is WriteOutcome.NOT_STARTED else write

    def add(self, identity: Identity, write: Write) -> None:
        self._writes[identity] = write
        self.started += 1

    def logged_in(self, guest: str, subject: str) -> None:
        """The caller is the same person under another name, so a repeat is still a retry."""
        self._writes = {
            (subject if who == guest else who, what): write
            for (who, what), write in self._writes.items()
        }

    async def settle(self) -> None:
        """Wait for the writes that outlived their turns."""
        for write in list(self._writes.values()):
            if write.result is None:
                await write

    def reported(self, writes: Collection[Write]) -> None:
        """The caller has heard of these, so the same proposal is a new request.

        A write with an unknown outcome is never run again in this call.
        """
        self._writes = {
            identity: write
            for identity, write in self._writes.items()
            if write not in writes
            or write.result is None
            or write.result.outcome is WriteOutcome.INDETERMINATE
        }
