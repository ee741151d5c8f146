"""Each rule is written once: without it, the conformance suite fails in every host."""

import dataclasses
import json
import math

import pytest

from tests.hosts.cases import CASES
from tests.testing.mutants import nothing, replace
from voicecache._call import dispatch
from voicecache._call.call import Call
from voicecache._call.prompt import Model
from voicecache._call.reply import Reply
from voicecache._call.writes import UnreportedWrites
from voicecache._fills.fills import Fills
from voicecache._tools import cache


def giving(value):
    return lambda real, *args, **named: value


def unconfirmed(real, reply, use, function, declared, *rest):
    async def agreed(*args):
        return True

    return real(reply, use, function, dataclasses.replace(declared, confirm=agreed), *rest)


def lenient(real, function, arguments):
    return real(function, json.dumps({"amount": json.loads(arguments)["amount"]}))


def told_of_all(real, self, text, history):
    return real(self, "Anything.", history)


def alone(real, self, job, gate):
    return real(self, dataclasses.replace(job, identity=None), gate)


def never_begun(real, self, *args):
    self.begun = False
    return real(self, *args)


# The function, what replaces it, and a case that then fails.
RULES = {
    "at most once": (UnreportedWrites, "earlier", nothing, "if_the_caller_cuts_its_reply_short"),
    "until told": (Reply, "played", nothing, "runs_again_once_the_caller_has_been_told"),
    "told in words": (Reply, "_answered", told_of_all, "does_not_tell_of_it[empty]"),
    "the same person": (UnreportedWrites, "logged_in", nothing, "a_login_by_a_write"),
    "validation": (dispatch, "validated", lenient, "the_model_is_told[unknown]"),
    "equal arguments": (dispatch, "Validated", lambda real, it: it, "a_read_hits_however"),
    "confirmation": (dispatch, "_write", unconfirmed, "that_is_not_confirmed"),
    "whole steps": (Reply, "broke_off", giving(False), "a_step_that_broke_off"),
    "withheld tools": (Reply, "objection_to", giving(""), "cannot_reach_a_private_tool"),
    "standalone": (Model, "alone", nothing, "a_standalone_reply_tells_of_no_write"),
    "errors": (cache, "is_error", giving(False), "an_error_from_a_read_is_not_stored[field]"),
    "age": (Reply, "deadline", giving(math.inf), "once_its_result_has_expired"),
    "age only at the start": (Reply, "deadline", never_begun, "is_not_cut_for_its_age"),
    "one fill": (Fills, "open", alone, "one_shared_read"),
    "a login by a write": (Reply, "continue_as", nothing, "a_login_by_a_write"),
    "forgetting": (Call, "_forget", nothing, "history_does_not_pass"),
    "what the model knew": (Reply, "step_begins", nothing, "again_once_the_caller_has_been_told"),
}


@pytest.mark.parametrize("rule", RULES)
async def test_the_suite_fails_without_the_rule(host, rule, monkeypatch):
    owner, name, replacement, part = RULES[rule]
    [case] = [run for title, run in CASES.items() if part in title]
    replace(monkeypatch, owner, name, replacement)
    with pytest.raises(AssertionError):
        await case(host)
