"""Deliberately broken versions of the product. Each is a small edit to the source of a function.

The edit is made to the function as it is today, so a variant fails loudly once it no longer fits.
"""

import inspect
import textwrap
from typing import NamedTuple

from voicecache._conversation.conversation import Conversation
from voicecache._conversation.dispatch import Dispatcher
from voicecache._conversation.effects import Unreported
from voicecache._conversation.floor import Floor
from voicecache._conversation.playback import Playback
from voicecache._conversation.reply import Replier
from voicecache._fills.audience import Audience
from voicecache._fills.fills import Fill
from voicecache._model.authority import LeasedAuthority
from voicecache._model.background import Background
from voicecache._model.keys import Keys
from voicecache._storage.memory import MemoryStore
from voicecache._tools.cache import ToolCache
from voicecache._tools.epochs import Epochs


class Variant(NamedTuple):
    #: The invariant that the oracle must report.
    invariant: int
    function: object
    old: str
    new: str
    also: "Variant | None" = None
    #: One that shows it. Without one, the seeds must.
    scenario: str = ""

    def apply(self, monkeypatch):
        if self.also is not None:
            self.also.apply(monkeypatch)
        source = textwrap.dedent(inspect.getsource(self.function))
        assert self.old in source, f"{self.function.__qualname__} no longer holds {self.old!r}"
        edited, names = source.replace(self.old, self.new, 1), {}
        exec(f"from __future__ import annotations\n{edited}", self.function.__globals__, names)
        monkeypatch.setattr(self.function, "__code__", names[self.function.__name__].__code__)


VARIANTS = {
    "gate before the wait": Variant(
        3,
        Playback.submit,
        "self._low_water)",
        "self._low_water); break",
        scenario="authority/lease-lapses",
    ),
    "gate on the first frame only": Variant(
        3,
        Playback.submit,
        "if not gate.allows(",
        "if not span.frames and not gate.allows(",
        scenario="authority/lease-lapses",
    ),
    "a barge-in sends no clear": Variant(
        1, Conversation._supersede, "self._playback.clear()", "pass"
    ),
    "cancellation taken for a gate": Variant(
        1,
        Conversation._begin,
        "self._cast.authority,",
        "self._cast.authority, (lambda: True) if True else",
        scenario="tools/barge-in-just-before-the-write",
    ),
    "any acknowledgement accepted": Variant(
        2, Floor.cleared, " or clear != self.clears", "", scenario="barrier/old-acknowledgement"
    ),
    "a timeout opens the barrier": Variant(
        2,
        Playback._until,
        "raise Refused(Outcome.FAILED, reason) from None",
        "self.floor.barrier_open = True",
        scenario="barrier/lost-acknowledgement",
    ),
    "a late refresh overwrites a revocation": Variant(
        3,
        LeasedAuthority._obtain,
        "self._sweep(asked)",
        "self._revoked.pop(claim[0].tenant, None)",
        scenario="authority/late-refresh",
    ),
    "a lease counted from its answer": Variant(
        3,
        LeasedAuthority._obtain,
        "_Lease(verdict, asked,",
        "_Lease(verdict, asyncio.get_running_loop().time(),",
        scenario="authority/lease-counts-from-the-question",
    ),
    "a pushed revocation waits for the next gate": Variant(
        3,
        LeasedAuthority.revoke,
        "self._notify(context)",
        "pass",
        scenario="authority/revoked-after-the-last-frame",
    ),
    "no gate after the wait for capacity": Variant(
        3, Fill.run, "await self._admit_a_reader()", "pass"
    ),
    "a frame submitted twice": Variant(
        4,
        Conversation._speak,
        "await playback.submit(audio, span, run)",
        "for _ in range(1 + (span.frames == 2)): await playback.submit(audio, span, run)",
    ),
    "tenant left out of the key": Variant(
        5,
        Keys.scoped,
        "checked_context(context).tenant",
        "'any'",
        Variant(5, Keys.text_topic, '"text", tenant,', '"text",'),
    ),
    "subject left out of the key": Variant(
        5, Keys.scoped, "None if sharing is Sharing.TENANT else context.subject", "None"
    ),
    "calls counted in place of people": Variant(
        5, Audience._with, "context.subject))", "now))", scenario="scope/three-subjects"
    ),
    "a fill inherits its first caller's context variables": Variant(
        5, Background.start, "None if inherit else contextvars.Context()", "None"
    ),
    "a partial fill stored": Variant(
        6,
        Fill.run,
        "self.done is not None and not self.done.truncated",
        "self.items",
        scenario="speech/fails-midway",
    ),
    "a stream that stops taken as complete": Variant(
        4,
        Fill._consume,
        'raise ProviderError(f"the {job.kind} provider stopped without saying that it was done")',
        "self.done = Done(); self._end('completed')",
        scenario="speech/incomplete-streams",
    ),
    "the fence ignored": Variant(
        6,
        MemoryStore.put,
        "fence is not None and",
        "False and",
        scenario="store/purge-during-a-fill",
    ),
    "a retry runs the write again": Variant(
        7,
        Unreported.once,
        "self._writes[identity] = start()",
        "start()",
        scenario="tools/retry-reports-the-first-result",
    ),
    "history holds what was submitted": Variant(
        8, Conversation._freeze, "up_to(floor.settled)", "up_to(floor.submitted)"
    ),
    "a hang-up leaves its watcher": Variant(
        9, Conversation.__aexit__, "if unwatch is not None:", "if False:"
    ),
    "a lost acknowledgement shuts the barrier for good": Variant(
        10, Playback._wait_for_barrier, "self.clear()", "pass"
    ),
    "history left out of the key": Variant(
        11,
        Replier.reply,
        "request=_keyed(request, offered, without_question=number == 0)",
        "request=[number, run.record.question, [m.content for m in run.record.messages(None)]]",
    ),
    "a write invalidates nothing": Variant(
        11, Epochs.affected, "for each in scopes]", "for each in ()]"
    ),
    "a result spoken after its ttl": Variant(
        11,
        Dispatcher._read,
        "min(run.expires, result.expires)",
        "run.expires",
        scenario="tools/result-expires-while-spoken",
    ),
    "no gate just before a write": Variant(
        1,
        ToolCache._write,
        "await gate.admit(action)\n        outcome = WriteOutcome.INDETERMINATE",
        "outcome = WriteOutcome.INDETERMINATE",
        scenario="tools/barge-in-just-before-the-write",
    ),
}
