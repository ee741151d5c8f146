"""The invariants, by number."""

from typing import NamedTuple

INVARIANTS = {
    1: "No frame of a superseded turn is submitted, and its buffered audio is cleared.",
    2: "No frame is submitted while the latest clear is unacknowledged.",
    3: "No frame or tool dispatch follows a known revocation or a lapsed lease.",
    4: "Frames are in order, with none missing or repeated.",
    5: "No value reaches a caller outside its tenant, subject or permissions.",
    6: "Nothing incomplete or purged can be read from the store.",
    7: "A confirmed write runs at most once.",
    8: "History holds only words that were acknowledged as played.",
    9: "Each turn has one result, and no task, permit or buffer leaks.",
    10: "Once faults stop, a turn completes.",
    11: "A caller hears the words that it would have heard with no cache.",
    12: "Age decides whether a reply may start, and ends none that has begun.",
    13: "Nothing prepared is heard, enters history or writes before its turn.",
    14: "A prepared reply is never used for other words, history or context.",
    15: "A read runs ahead only if it is authorized and its tool allows that.",
    16: "Spending on prepared replies stays within the budget.",
}


class Violation(NamedTuple):
    invariant: int
    detail: str

    def __str__(self) -> str:
        return f"invariant {self.invariant}: {self.detail}"
