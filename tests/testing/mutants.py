"""Deliberately broken versions of the product. Each replaces one named function.

A replacement gets the real function first, and fails loudly once that name is gone.
"""

import asyncio
import contextlib
import dataclasses
import itertools
from typing import NamedTuple

from voicecache import Refused, Sharing
from voicecache._call.call import Call
from voicecache._call.reply import Reply
from voicecache._call.writes import UnreportedWrites
from voicecache._conversation.answer import AgentPrompt
from voicecache._conversation.conversation import Conversation
from voicecache._conversation.floor import Floor
from voicecache._conversation.playback import Playback
from voicecache._fills.audience import Audience
from voicecache._fills.fills import Fill
from voicecache._model.authority import LeasedAuthority
from voicecache._model.background import Background
from voicecache._model.keys import Keys
from voicecache._speech.audio.cuts import Timing
from voicecache._storage.journal import Journal
from voicecache._storage.memory import MemoryStore
from voicecache._tools.cache import ToolCache
from voicecache._tools.epochs import Epochs
from voicecache.ports import Done


class Mutant(NamedTuple):
    #: The invariant that the oracle must report.
    invariant: int
    owner: object
    name: str
    replacement: object
    #: One that shows it. Without one, the seeds must.
    scenario: str = ""

    def apply(self, monkeypatch):
        replace(monkeypatch, self.owner, self.name, self.replacement)


def replace(monkeypatch, owner, name, replacement):
    real = getattr(owner, name)
    if isinstance(real, property):
        monkeypatch.setattr(owner, name, property(lambda self: replacement(real.fget, self)))
    else:
        monkeypatch.setattr(owner, name, lambda *args, **named: replacement(real, *args, **named))


def nothing(real, *args, **named):
    return None


async def no_wait(real, *args, **named):
    return None


MUTANTS = {}


def mutant(invariant, owner, name, scenario=""):
    def register(replacement):
        title = replacement.__name__.replace("_", " ")
        MUTANTS[title] = Mutant(invariant, owner, name, replacement, scenario)

    return register


def removed(title, invariant, owner, name, scenario="", *, waits=False):
    MUTANTS[title] = Mutant(invariant, owner, name, no_wait if waits else nothing, scenario)


removed("a barge-in sends no clear", 1, Playback, "clear")
removed("no gate after the wait for capacity", 3, Fill, "_admit_a_reader", waits=True)
removed(
    "a pushed revocation is ignored", 3, Call, "recheck", "authority/revoked-after-the-last-frame"
)
removed(
    "a retry runs again", 7, UnreportedWrites, "earlier", "tools/retry-reports-the-first-result"
)
removed("a hang-up leaves its watcher", 9, Call, "_unwatch")


@mutant(3, Playback, "submit", "authority/lease-lapses")
async def gate_before_the_wait(real, self, audio, span, run):
    await run.reply.gate.admit()
    run.reply.allows = lambda expires: True
    await real(self, audio, span, run)


@mutant(3, Reply, "allows", "authority/lease-lapses")
def gate_on_the_first_frame_only(real, self, expires):
    return self.begun or real(self, expires)


@mutant(1, Reply, "has_floor", "tools/barge-in-just-before-the-write")
def cancellation_taken_for_a_gate(real, self):
    return True


@mutant(2, Floor, "cleared", "barrier/old-acknowledgement")
def any_acknowledgement_accepted(real, self, clear):
    return real(self, self.clears)


@mutant(2, Playback, "_until", "barrier/lost-acknowledgement")
async def a_timeout_opens_the_barrier(real, self, *args):
    try:
        await real(self, *args)
    except Refused:
        self.floor.barrier_open = True


@mutant(3, LeasedAuthority, "_obtain", "authority/late-refresh")
async def a_late_refresh_overwrites_a_revocation(real, self, claim):
    wanted = await real(self, claim)
    self._revoked.pop(claim[0].tenant, None)
    return wanted


@mutant(3, LeasedAuthority, "_obtain", "authority/lease-counts-from-the-question")
async def a_lease_counted_from_its_answer(real, self, claim):
    before = self._leases.get(claim)
    wanted = await real(self, claim)
    if (lease := self._leases.get(claim)) is not before:
        self._leases[claim] = dataclasses.replace(lease, asked=lease.now())
    return wanted


@mutant(4, Playback, "submit")
async def a_frame_submitted_twice(real, self, audio, span, run):
    for _ in range(1 + (span.frames == 2)):
        await real(self, audio, span, run)


@mutant(5, Keys, "digest")
def tenant_left_out_of_the_key(real, self, value):
    return real(self, ["acme" if part == "globex" else part for part in value])


@mutant(5, Keys, "scoped")
def subject_left_out_of_the_key(real, self, context, kind, sharing, *rest):
    return real(self, context, kind, Sharing.TENANT, *rest)


@mutant(5, Audience, "count", "scope/three-subjects")
def calls_counted_in_place_of_people(real, self, context, *rest, calls=itertools.count()):  # noqa: B008
    return real(self, context.replace(subject=str(next(calls))), *rest)


@mutant(5, Background, "start")
def a_fill_inherits_its_first_callers_context_variables(real, self, work, **options):
    return real(self, work, **options | {"inherit": True})


@mutant(6, Fill, "run", "speech/fails-midway")
async def a_partial_fill_stored(real, self, capacity):
    await real(self, capacity)
    if self.done is None and self.items:
        await self.job.commit(self.items, Done())


@mutant(4, Fill, "_consume", "speech/incomplete-streams")
async def a_stream_that_stops_taken_as_complete(real, self):
    async def completed(produce=self.job.produce):
        async with contextlib.aclosing(produce()) as items:
            async for item in items:
                yield item
        yield Done()

    self.job = dataclasses.replace(self.job, produce=completed)
    await real(self)


@mutant(6, MemoryStore, "put", "store/purge-during-a-fill")
def the_fence_ignored(real, self, key, value, *, ttl, fence):
    return real(self, key, value, ttl=ttl, fence=None)


@mutant(8, Conversation, "_freeze")
def history_holds_what_was_submitted(real, self, *args):
    floor = self._playback.floor
    settled, floor.settled = floor.settled, floor.submitted
    result = real(self, *args)
    floor.settled = settled
    return result


@mutant(10, Playback, "_wait_for_barrier")
async def a_lost_acknowledgement_shuts_the_barrier_for_good(real, self, gate):
    self._cleared_at = asyncio.get_running_loop().time()
    await real(self, gate)


@mutant(11, AgentPrompt, "keyed")
def history_left_out_of_the_key(real, self, **options):
    asked = max(at for at, message in enumerate(self.messages) if message.role == "user")
    return real(dataclasses.replace(self, messages=self.messages[asked:]), **options)


@mutant(5, Journal, "_is_behind", "store/rollback")
def lost_notes_are_not_written_back(real, self):
    return not self._claimed


@mutant(11, Epochs, "affected")
def a_write_invalidates_nothing(real, self, *args):
    return []


@mutant(11, Reply, "deadline", "tools/result-expires-while-spoken")
def a_reply_starts_after_its_result_has_expired(real, self, *args):
    return float("inf")


@mutant(1, ToolCache, "write", "tools/barge-in-just-before-the-write")
def no_gate_just_before_a_write(real, self, *args, gate, **options):
    class Passed:
        async def admit(self, action):
            pass

    return real(self, *args, gate=Passed(), **options)


@mutant(5, Timing, "is_borne_out", "speech/wrong-word-times")
def word_times_are_trusted(real, self):
    return bool(self._marks)
