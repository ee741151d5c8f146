"""The application's side: its records behind the tools, and the service behind its authority."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from pydantic import BaseModel, create_model

from voicecache._conversation.tool import Tool
from voicecache._model.authority import LeasedAuthority
from voicecache._model.context import Context
from voicecache._model.errors import WriteRejected
from voicecache._model.outcomes import Sharing, Verdict
from voicecache.ports import Message
from voicecache.testing._simulation import replies
from voicecache.testing._simulation.log import (
    NEVER,
    AuthorityAnswer,
    CallLog,
    RequestLog,
    Revocation,
)
from voicecache.testing._simulation.scenario import ScenarioStep, ToolSpec
from voicecache.testing._simulation.stage import TURN, Injected, Stage

_TOOL_TIMEOUT = 5.0


@cache
def _arguments(names: tuple[str, ...]) -> type[BaseModel]:
    fields: dict[str, Any] = dict.fromkeys(names, (str, ...))
    model: type[BaseModel] = create_model("Arguments", **fields)
    # Each call declares its tools anew, and working out a schema would take most of a seed's time.
    schema = model.model_json_schema()
    model.model_json_schema = lambda *_, **__: schema  # type: ignore[method-assign]
    return model


class Records:
    """All that it keeps is how often each read's data has been written."""

    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        # By tenant, read tool and subject, where "-" stands for all of them.
        self._writes: Counter[tuple[str, str, str]] = Counter()

    def tools(self, call: CallLog) -> list[Tool]:
        return [self._tool(call, name, spec) for name, spec in call.release.tools.items()]

    def _tool(self, call: CallLog, name: str, spec: ToolSpec) -> Tool:
        stage, log = self._stage, self._stage.log

        async def run(context: Context, arguments: BaseModel, key: str = "") -> str:
            fault = stage.fault("tool", (call.caller,))
            told = (context.tenant, context.subject)
            record = RequestLog("tool", call, name, log.now(), told, TURN.get())
            record.idempotency_key, record.fault = key, fault.fault
            record.context = context
            record.argument = next(iter(arguments.model_dump().values()), "")
            log.requests.append(record)
            rejects = fault.fault == "rejects" and spec.kind == "write"
            # A read answers with what was true when it began, and a write lands when it ends.
            record.value = self._value(context, record, spec)
            try:
                await stage.take(f"tool {spec.kind}", (call.caller,), stage.world.tool, fault)
            finally:
                if spec.kind == "write" and not rejects:
                    self._apply(context, name, spec)
                    record.applied, record.value = log.now(), self._value(context, record, spec)
                record.ended = log.now()
            if rejects:
                raise WriteRejected("that is not possible")
            if fault.fault in ("fails", "rejects"):
                raise Injected("the tool failed")
            record.complete = True
            return record.value

        async def confirm(context: Context, arguments: BaseModel, _: Sequence[Message]) -> bool:
            fault = stage.fault("confirmation", (call.caller,))
            await stage.take("confirmation", (call.caller,), stage.world.confirmation, fault)
            if fault.fault != "declines":
                log.confirmations.append((TURN.get(), name, log.now()))
            return fault.fault != "declines"

        run.__doc__ = spec.description
        model = _arguments(tuple(spec.requires))
        common: dict[str, Any] = {
            "name": name,
            "revision": spec.revision,
            "permission": spec.permission,
            "timeout": _TOOL_TIMEOUT,
        }
        if spec.kind == "read":
            common |= {"ttl": spec.ttl, "sharing": spec.sharing, "ahead": spec.ahead}
            return Tool.read(model, **common)(run)
        return Tool.write(
            model, confirm=confirm, invalidates=spec.invalidates, scope=spec.sharing, **common
        )(run)

    def _apply(self, context: Context, name: str, spec: ToolSpec) -> None:
        for tool in (name, *spec.invalidates):
            shared = Sharing.TENANT in (spec.sharing, self._stage.log.scenario.tools[tool].sharing)
            self._writes[context.tenant, tool, "-" if shared else context.subject] += 1

    def _value(self, context: Context, run: RequestLog, spec: ToolSpec) -> str:
        name = run.about
        writes = sum(self._writes[context.tenant, name, who] for who in {context.subject, "-"})
        values = {"tenant": context.tenant, "subject": context.subject, "locale": context.locale}
        values |= {"writes": str(writes), "argument": run.argument}
        return replies.filled(spec.returns, values)


class Permissions(LeasedAuthority):
    """The real authority, on a service that answers with what was true when it was asked."""

    def __init__(self, stage: Stage) -> None:
        super().__init__(self._answer, lease=stage.world.lease)
        self.watching = 0
        #: The callers who have had each tenant and subject.
        self.callers: dict[tuple[str, str], tuple[str, ...]] = {}
        self.policies: dict[str, str] = {}
        self._stage = stage
        self._restorations: Counter[tuple[str, str]] = Counter()
        self._denied: set[tuple[str, str, str | None]] = set()

    def watch(self, context: Context, changed: Callable[[], None]) -> Callable[[], None]:
        stop = super().watch(context, changed)
        self.watching += 1

        def counted() -> None:
            self.watching -= 1
            stop()

        return counted

    def withdraw(self, context: Context, step: ScenarioStep) -> None:
        log, who = self._stage.log, (context.tenant, context.subject)
        self._denied.add((*who, step.tool and f"tool:{step.tool}"))
        if step.pushed:
            log.revocations.append(Revocation(*who, log.now()))
            self.revoke(*who)

    def grant(self, tenant: str, subject: str) -> None:
        self._denied = {each for each in self._denied if each[:2] != (tenant, subject)}
        for revocation in self._stage.log.revocations:
            if (revocation.tenant, revocation.subject, revocation.ended) == (
                tenant,
                subject,
                NEVER,
            ):
                revocation.ended = self._stage.log.now()
        self._restorations[tenant, subject] += 1
        self.restore(tenant, subject)

    async def _answer(self, context: Context, action: str) -> Verdict:
        stage, log, who = self._stage, self._stage.log, (context.tenant, context.subject)
        verdict, asked, restorations = Verdict.ALLOWED, log.now(), self._restorations[who]
        if (*who, None) in self._denied or (*who, action) in self._denied:
            verdict = Verdict.REVOKED
        elif self.policies.get(context.tenant, context.policy_revision) != context.policy_revision:
            verdict = Verdict.INCOMPATIBLE
        callers = self.callers.get(who, ())
        fault = stage.fault("authority", callers)
        await stage.take("authority check", callers, stage.world.authority, fault)
        if fault.fault == "fails":
            raise Injected("the authority failed")
        if restorations == self._restorations[who]:  # or else it is about a past state
            log.answers.setdefault((context, action), []).append(
                AuthorityAnswer(verdict, asked, log.now())
            )
        if verdict is Verdict.ALLOWED and (*who, None) in self._denied:
            log.windows["permission granted after its revocation"] += 1
        return verdict
