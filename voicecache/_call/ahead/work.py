"""A call's work ahead: which replies to prepare, and handing one to the turn that asks for it."""

import asyncio
import json
from collections.abc import AsyncIterator, Coroutine, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from voicecache._call.ahead.matching import RequestMatch, last_exchange, match
from voicecache._call.ahead.preparation import Drafting, Preparation, PreparedStep
from voicecache._call.ahead.report import Tally
from voicecache._call.ahead.sounds import FirstSounds
from voicecache._call.prompt import Model, NotPreparable, Prompt
from voicecache._fills.prepared import PreparedFills
from voicecache._guesses.budget import MAX_CREDIT, earned
from voicecache._guesses.choice import Chooser
from voicecache._guesses.habits import Habits, Recalled
from voicecache._guesses.words import Wording
from voicecache._model.errors import Refused
from voicecache._model.events import log_failure
from voicecache._model.origin import Lineage
from voicecache._model.outcomes import Outcome, Sharing
from voicecache._speech.text.normalisation import MAX_TEXT
from voicecache.ports import Message, ToolCall

if TYPE_CHECKING:
    from voicecache._call.call import Call
    from voicecache._call.reply import Reply

MAX_MISMATCHES = 3


class WorkAhead:
    """A host says what is being said. Every method but `claim` returns at once."""

    def __init__(self, call: "Call", host: Drafting) -> None:
        self._call = call
        self._host = host
        self._settings = call.cache.wanted.settings
        self.fills = PreparedFills(self._report)
        self.sounds = FirstSounds()
        self._habits: Habits | None = None
        self._tasks: set[asyncio.Task[None]] = set()
        self._preparations: dict[Lineage, Preparation] = {}
        #: The steps that were prepared, and those that real turns have asked for, by their match.
        self._steps: dict[RequestMatch | None, PreparedStep] = {}
        self._claimed: set[RequestMatch | None] = set()
        self._tally = Tally()
        self._recalled: Recalled | None = None
        #: The request that the caller's words will be added to.
        self._base: asyncio.Task[tuple[Model, Prompt] | None] | None = None
        self._counted = -1
        #: How many replies had begun when the application last said what it expects.
        self._expected_after = 0
        #: Turns in a row whose words were prepared for, but in another request.
        self._mismatches = 0
        self._given_up = False
        self._may_have_written = False
        #: The runtime is answering a turn that has not ended, so what follows that reply must wait.
        self.speculative = False
        self._unconfirmed: tuple[str, tuple[Model, Prompt]] | None = None
        self._wording = self._rules()
        self._chooser = Chooser(self._wording)

    # What the host reports

    def agent_says(self, text: str, after: tuple[Model, Prompt]) -> None:
        """All of a reply's text is known, and is about to play. `after` is its request."""
        model, prompt = after
        if not self._call.hosted:  # what one `ask` declares does not hold for the next
            model = Model(revision=model.revision)
        if self.speculative:
            self._unconfirmed = text, (model, prompt)
        else:
            self._rebase(text, (model, prompt))

    def speculating(self, unconfirmed: bool) -> None:
        """Whether the runtime's latest reply is to a turn that has not ended."""
        self.speculative, self._unconfirmed = unconfirmed, None

    def turn_ended(self) -> None:
        """The caller's words have entered history, so a speculative reply to them now plays."""
        if self.speculative:
            said, self._base = self._unconfirmed, None
            self.speculating(False)
            self._chooser.hear("", final=False)
            if said is not None:
                self.agent_says(*said)

    def history_changed(self) -> None:
        """The agent has finished or was interrupted, and the host's history shows it."""
        self._rebase("", None)

    def hear(self, text: str, *, final: bool) -> None:
        """All that the caller has said in this turn so far."""
        self._chooser.hear(text[:MAX_TEXT], final=final and len(text) <= MAX_TEXT)
        self._reconsider()

    def expect(self, utterances: Sequence[str]) -> None:
        """What the application thinks that the caller will say next."""
        self._chooser.expected, self._expected_after = utterances, self._call.begun
        self._reconsider()

    def greet(self, first: Sequence[Message] | None, reads: Mapping[str, object]) -> None:
        """Run `reads`, and prepare the step that follows the history and the messages `first`."""
        calls = [ToolCall(name=name, arguments=json.dumps(given)) for name, given in reads.items()]
        if calls:
            preparation = self._begin(1.0)

            async def read() -> None:
                await self._host.draft()  # which waits until the host knows its tools
                await preparation.read(calls)

            preparation.tasks.append(self._spawn(read()))
        if first is not None:
            self._start(self._spawn(self._draft("", None)), first, 1.0)

    def will_say(self, text: str) -> None:
        """Prepare the first sound of the next thing that the agent says."""

        async def whole() -> AsyncIterator[str]:
            yield text

        preparation = self._begin(1.0)
        preparation.spoken_after = self.sounds.begun
        self.speak(preparation, whole())

    def drop(self) -> None:
        """After a write, a denial or a change of context, nothing prepared may be used."""
        self.fills.drop(lambda lineage, kind: True)
        self._drop_steps(but=None)
        for task in self._tasks:
            task.cancel()
        self._base, self._recalled, self._wording = None, None, self._rules()
        self._unconfirmed = None
        self._chooser.wording = self._wording
        self._chooser.hear("", final=False)  # they may have been another person's words

    def give_up(self, why: str) -> None:
        self._given_up = True
        self._call.warn(f"nothing more is prepared in this call: {why}")

    async def aclose(self) -> None:
        self.drop()
        while self._tasks:
            await asyncio.wait(self._tasks)
        if self._habits is not None:
            self._habits.leave(self)
            await self._habits.save_credit()

    # What a reply reports

    async def claim(self, reply: "Reply", model: Model, prompt: Prompt) -> Prompt | None:
        """A real step begins. Gives the same request as it was prepared, if it was."""
        habits, same = await self._tenant(), match(model, prompt, self._wording)
        habits.earn(earned(self._settings.ahead))
        if self._may_have_written:
            self._may_have_written = False
            self.fills.drop(lambda lineage, kind: kind == "tool")
        step = self._steps.pop(same, None) if reply.sharing is not Sharing.NONE else None
        if reply.ahead is None:  # its first step
            reply.ahead, self._claimed = self._tally, set()
            self._check_drafts(same, matched=step is not None)
            self._drop_steps(but=step.preparation if step else None)
            self._learn(habits, reply, prompt)
            self._tally, self._base, self._recalled = Tally(), None, None
            expected, self._chooser = self._chooser.expected, Chooser(self._wording)
            if self._expected_after >= reply.number:  # it is meant for the next turn
                self._chooser.expected = expected
        self._claimed.add(same)
        if step is None:
            return None
        step.preparation.turn = reply
        step.preparation.raise_chance(1.0)
        before = self.sounds.begun - len(self.sounds.speaking)
        step.preparation.spoken_after = min(step.preparation.spoken_after, before)
        await step.settled.wait()
        return step.prompt if step.sent else None

    def may_write(self) -> None:
        """A step proposed an undeclared tool, which its host runs before the next step."""
        self._may_have_written = True

    def model_failed(self) -> None:
        """A model that is refusing or failing requests should get no extra ones."""
        if self._habits is not None:
            self._habits.pause()

    def pay(self, preparation: Preparation, model: Model, prompt: Prompt) -> PreparedStep | None:
        assert self._habits is not None
        same, chance = match(model, prompt, self._wording), preparation.chance
        if same is None or same in self._claimed or self._given_up or preparation.abandoned:
            return None
        if (earlier := self._steps.get(same)) is not None:
            earlier.preparation.raise_chance(chance)
            return None
        if not self._chooser.admits(self._habits.credit, chance):
            return None
        self._habits.earn(-1)
        self._steps[same] = PreparedStep(prompt, preparation)
        return self._steps[same]

    def settle(self, step: PreparedStep) -> None:
        if not step.settled.is_set() and self._habits is not None:
            step.settled.set()
            self._habits.earn(1)

    def speak(self, preparation: Preparation, text: AsyncIterator[str]) -> None:
        preparation.tasks.append(self._spawn(self.sounds.prepare(preparation, text)))

    # Choosing

    def _reconsider(self) -> None:
        if self._base is None:
            self.history_changed()
        else:
            self._guess()

    def _rebase(self, text: str, after: tuple[Model, Prompt] | None) -> None:
        if not self._call.closed:
            self._chooser.start_over()
            self._base = self._spawn(self._draft(text, after))
            self._spawn(self._recall(self._base))
            self._guess()

    async def _draft(
        self, text: str, after: tuple[Model, Prompt] | None
    ) -> tuple[Model, Prompt] | None:
        await (await self._tenant()).load_credit()
        if self._call.writes.running or (drafted := after or await self._host.draft()) is None:
            return None
        model, prompt = drafted
        return model, prompt.extended([Message(role="assistant", content=text)]) if text else prompt

    async def _recall(self, base: asyncio.Task[tuple[Model, Prompt] | None]) -> None:
        if (drafted := await asyncio.shield(base)) is None:
            return
        recalled = self._recalled or await (await self._tenant()).recall(self._call.context.locale)
        if self._base is base:
            self._recalled = recalled
            self._chooser.follow(*last_exchange(drafted[1].messages))
            self._guess()

    def _guess(self) -> None:
        habits = self._habits
        guesser = habits.guesser(self._recalled) if habits else None
        if self._base is not None:
            for text, chance in self._chooser.choose(
                guesser, habits.credit if habits else MAX_CREDIT
            ):
                self._start(self._base, [Message(role="user", content=text)], chance)

    def _start(
        self,
        base: asyncio.Task[tuple[Model, Prompt] | None],
        messages: Sequence[Message],
        chance: float,
    ) -> None:
        preparation = self._begin(chance)

        async def run() -> None:
            if (drafted := await asyncio.shield(base)) is not None:
                await preparation.run(self, drafted[0], drafted[1].extended(messages))

        preparation.tasks.append(self._spawn(run()))

    def _begin(self, chance: float) -> Preparation:
        preparation = Preparation(self._call.begin(ahead=True), self._host, chance, self._tally)
        self._preparations[preparation.reply.lineage] = preparation
        return preparation

    def _drop_steps(self, but: Preparation | None) -> None:
        """Reads stay, as a later step may ask for them."""
        kept = None if but is None else but.reply.lineage
        self.fills.drop(lambda lineage, kind: kind != "tool" and lineage is not kept)
        self._steps = {same: it for same, it in self._steps.items() if it.preparation is but}
        for lineage, preparation in list(self._preparations.items()):
            if preparation is not but:
                del self._preparations[lineage]
                for task in preparation.tasks:
                    task.cancel()

    def _check_drafts(self, same: RequestMatch | None, *, matched: bool) -> None:
        """An application that edits each request as its turn begins would only pay twice."""
        if matched:
            self._mismatches = 0
        elif same is not None and any(it and it.words == same.words for it in self._steps):
            self._mismatches += 1
        if self._mismatches >= MAX_MISMATCHES:
            self.give_up("its requests keep changing between a transcript and its turn")

    # The books

    def _learn(self, habits: Habits, reply: "Reply", prompt: Prompt) -> None:
        """Once for each place in the history: a runtime may ask again as a transcript grows."""
        messages, recalled, lesson = prompt.messages, self._recalled, None
        asked = messages and messages[-1].role == "user" and len(messages) != self._counted
        self._counted = len(messages)
        if asked and reply.sharing is not Sharing.NONE:
            self._chooser.follow(*last_exchange(messages[:-1]))
            lesson = self._chooser.lesson(messages[-1].content)

        async def learn() -> None:
            if lesson is not None:
                await habits.learn(reply.context, recalled, lesson)
            await habits.save_credit()

        habits.later(learn())

    def _report(self, lineage: Lineage, kind: str, outcome: str, saved: float, wasted: int) -> None:
        preparation = self._preparations.get(lineage)
        (preparation.tally if preparation else self._tally).add(kind, outcome, saved)
        if kind == "response" and outcome == "prepared" and preparation and preparation.step:
            preparation.step.sent = True
            preparation.step.settled.set()
        elif kind == "response" and outcome == "used" and self._habits is not None:
            self._habits.earn(1)
        elif kind == "speech" and outcome != "prepared":
            self.sounds.settle(lineage, used=outcome == "used")
            if preparation and outcome == "used":  # a fixed line has no step to claim it
                reply = self.sounds.speaking[0]
                reply.ahead = reply.ahead or preparation.tally
                self._tally = Tally() if self._tally is reply.ahead else self._tally
        self._call.events.count("ahead", kind, saved)
        self._call.events.emit("ahead", kind=kind, outcome=outcome, seconds=saved, amount=wasted)

    async def _tenant(self) -> Habits:
        cache = await self._call.cache.get()
        habits = cache._habits(self._call.context.tenant)
        if self._habits is not None and self._habits is not habits:
            self._habits.leave(self)
        if not self._call.closed:
            habits.calls.add(self)
        self._habits = habits
        return habits

    def _rules(self) -> Wording:
        settings = self._settings
        return Wording(self._call.context.locale, settings.plain_yes, settings.plain_no)

    def _spawn(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        task = asyncio.create_task(work, context=self._call.variables.copy())
        self._tasks.add(task)
        task.add_done_callback(self._finished)
        return task

    def _finished(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        error = None if task.cancelled() else task.exception()
        if isinstance(error, Refused):
            if error.outcome is Outcome.OVERLOADED:
                self.model_failed()
        elif isinstance(error, NotPreparable):
            self.give_up(str(error))
        elif error is not None:
            log_failure("preparing a reply", error)
