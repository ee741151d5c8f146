"""What is compared, on which calls, and under which modelled times."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from voicecache import InputError, Settings
from voicecache._measure.runtime.dialogue import Dialogue, RecordedTool, RecordedTurn, tools_of
from voicecache._measure.runtime.options import ClockMode, ModelledTimes, Runtime, Variant

LOCALE = "en-US"


@dataclass(frozen=True, kw_only=True, repr=False)
class Experiment:
    """Calls are numbered from 0: first the warm ones, then the measured ones."""

    runtime: Runtime
    variants: Sequence[Variant]
    dialogues: Sequence[Dialogue]
    warm_calls: int
    times: ModelledTimes
    settings: Settings
    clock: ClockMode
    #: Calls in progress at once, on the real clock.
    side_by_side: int

    def __post_init__(self) -> None:
        if not any(self.dialogues[number].turns for number in self.measured):
            raise InputError(
                "the agent answers no caller in the calls to be measured; raise --calls"
            )

    @property
    def measured(self) -> range:
        return range(self.warm_calls, len(self.dialogues))

    @cached_property
    def tools(self) -> Sequence[RecordedTool]:
        return tools_of(self.dialogues)

    @cached_property
    def results(self) -> Mapping[str, str]:
        """What each tool call returned in any of the calls."""
        return {key: value for it in self.dialogues for key, value in it.results.items()}

    @cached_property
    def other_turns(self) -> Sequence[RecordedTurn]:
        """The turns whose replies answer wrong guesses: those of the warm calls, if any."""
        warm = [turn for it in self.dialogues[: self.warm_calls] for turn in it.turns]
        return warm or [turn for it in self.dialogues for turn in it.turns]
