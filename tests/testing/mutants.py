"""Deliberately broken versions of the product. Each replaces one named function.

A replacement gets the real function first, and fails loudly once that name is gone.
"""

import asyncio
import contextlib
import dataclasses
import itertools
from typing import NamedTuple

from voicecache import Refused
from voicecache._call.ahead import preparation, work
from voicecache._call.ahead.preparation import Preparation
from voicecache._call.call import Call
from voicecache._call.reply import Reply
from voicecache._call.tools import Reading
from voicecache._call.writes import UnreportedWrites
from voicecache._conversation.conversation import Conversation
from voicecache._conversation.floor import Floor
from voicecache._conversation.history import History, Record
from voicecache._conversation.playback import Playback
from voicecache._fills.audience import Audience
from voicecache._fills.fills import Fill, Fills
from voicecache._fills.prepared import PreparedFills
from voicecache._guesses.habits import Habits
from voicecache._guesses.phrases import Phrases
from voicecache._guesses.words import Wording
from voicecache._model.authority import LeasedAuthority
from voicecache._model.background import Background
from voicecache._model.gate import Gate
from voicecache._speech.audio.cuts import Timing
from voicecache._storage.journal import Journal
from voicecache._storage.memory import MemoryStore
from voicecache._tools.cache import ToolCache
from voicecache._tools.epochs import Epochs
from voicecache.ports import Done
from voicecache.testing._simulation.seeds import PLANS, Variations, WorkingAhead


def seeds_of(plan):
    return range(PLANS.index(plan), 1000, len(PLANS))


VARIATIONS, WORKING_AHEAD = seeds_of(Variations), seeds_of(WorkingAhead)


class Mutant(NamedTuple):
    #: The invariant that the oracle must report.
    invariant: int
    owner: object
    name: str
    replacement: object
    #: A scenario that shows it, or the seeds of which one must.
    shown_by: str | range = range(3000)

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


def mutant(invariant, owner, name, *shown_by):
    def register(replacement):
        title = replacement.__name__.replace("_", " ")
        MUTANTS[title] = Mutant(invariant, owner, name, replacement, *shown_by)

    return register


def removed(title, invariant, owner, name, *shown_by, waits=False):
    MUTANTS[title] = Mutant(invariant, owner, name, no_wait if waits else nothing, *shown_by)


removed("a barge-in sends no clear", 1, Playback, "clear")
removed(
    "no gate after the wait for capacity",
    3,
    Fill,
    "_admit_a_reader",
    "authority/read-revoked-in-the-queue",
    waits=True,
)
removed(
    "a pushed revocation is ignored", 3, Call, "recheck", "authority/revoked-after-the-last-frame"
)
removed(
    "a retry runs again", 7, UnreportedWrites, "earlier", "tools/retry-reports-the-first-result"
)
removed("a hang-up leaves its watcher", 9, Call, "_unwatch")
removed("a read outlives a lost permission", 5, History, "forget_reads", VARIATIONS)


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


@mutant(5, Journal, "_is_behind", "store/rollback")
def lost_notes_are_not_written_back(real, self):
    return self._stored[1] is None


@mutant(11, Epochs, "affected")
def a_write_invalidates_nothing(real, self, *args):
    return []


@mutant(12, Reply, "deadline", "tools/result-expires-while-spoken")
def a_reply_starts_after_its_result_has_expired(real, self, *args):
    return float("inf")


@mutant(12, Reply, "deadline", "tools/reply-outlasts-its-read")
def a_reply_is_cut_when_its_read_expires(real, self, *args):
    return min((self._expires, *args))


@mutant(12, Reply, "deadline", "store/long-reply-late-in-its-life")
def a_reply_is_cut_when_its_hit_expires(real, self, *args):
    return min((self._expires, *args))


@mutant(12, Reply, "deadline", "store/hit-expires-before-the-first-frame")
def a_reply_starts_after_its_hit_has_expired(real, self, *args):
    return float("inf")


@mutant(1, ToolCache, "write", "tools/barge-in-just-before-the-write")
def no_gate_just_before_a_write(real, self, *args, gate, **options):
    class Passed:
        _events = gate._events

        async def admit(self, action):
            pass

    return real(self, *args, gate=Passed(), **options)


@mutant(5, Timing, "is_borne_out", "speech/wrong-word-times")
def word_times_are_trusted(real, self):
    return bool(self._marks)


# Working ahead


@mutant(12, PreparedFills, "find", WORKING_AHEAD)
def prepared_work_never_grows_old(real, self, job):
    return real(self, dataclasses.replace(job, max_age=float("inf")))


@mutant(13, Conversation, "hear", WORKING_AHEAD)
def a_transcript_enters_history(real, self, text, *, final):
    real(self, text, final=final)
    if final and not self._runs:
        self._history.add(Record(text))


@mutant(13, Preparation, "_stream", WORKING_AHEAD)
async def a_prepared_reply_is_spoken(real, self, *args):
    text, calls = await real(self, *args)
    if text:
        self.host._conversation.say(text)
    return text, calls


@mutant(13, preparation, "runs_ahead", WORKING_AHEAD)
def a_write_runs_ahead(real, function):
    return real(function) or not isinstance(function.declared, Reading)


@mutant(14, Wording, "same_as", "ahead/yes-but")
def yes_but_taken_for_yes(real, self, words):
    return real(self, words[:1])


@mutant(14, work, "match", WORKING_AHEAD)
def a_prepared_reply_used_for_other_words(real, *args):
    settings, history, _, since = real(*args)
    return settings, history, since


@mutant(14, work, "match", WORKING_AHEAD)
def a_prepared_reply_used_after_another_history(real, *args):
    settings, _, words, since = real(*args)
    return settings, words, since


def _hold_under_any_key(fills, job):
    for slot, (reader, _) in fills._held.items():
        if reader.fill.job.kind == job.kind:
            fills._held[job.slot] = fills._held.pop(slot)
            return


@mutant(14, Call, "switch", WORKING_AHEAD)
def prepared_work_outlives_its_context(real, self, context):
    """Both guards go: the drop, and the key under which a fill is held."""
    if (ahead := self.ahead) is not None:
        ahead.drop = lambda: None
        find = ahead.fills.find

        def any_of_its_kind(job):
            if job.kind == "response" and job.slot not in ahead.fills._held:
                _hold_under_any_key(ahead.fills, job)
            return find(job)

        ahead.fills.find = any_of_its_kind
    real(self, context)
    if ahead is not None:
        del ahead.drop


@mutant(14, PreparedFills, "find", "ahead/write-before-use")
def a_prepared_read_outlives_a_write(real, self, job):
    if job.kind == "tool":
        _hold_under_any_key(self, job)
    return real(self, job)


@mutant(15, preparation, "runs_ahead", WORKING_AHEAD)
def any_read_runs_ahead(real, function):
    return isinstance(function.declared, Reading)


@mutant(15, Gate, "allows", WORKING_AHEAD)
def no_authority_for_prepared_work(real, self, *args, **options):
    return self._lineage.ahead or real(self, *args, **options)


@mutant(16, Habits, "earn", WORKING_AHEAD)
def a_prepared_step_costs_nothing(real, self, requests):
    real(self, max(0, requests))


@mutant(5, Phrases, "add", WORKING_AHEAD)
def one_persons_words_are_guessed(real, self, *args, plain):
    return real(self, *args, plain=True)


@mutant(11, Fills, "_start", "ahead/private-until-used")
def prepared_work_is_stored_before_it_is_used(real, self, job, gate):
    fill = real(self, job, gate)
    fill.commit = lambda: job.commit(fill.items, fill.done)
    return fill
