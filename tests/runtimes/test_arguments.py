import enum

import pytest

from voicecache.runtimes._arguments import by_schema, by_signature

SCHEMA = {
    "type": "object",
    "properties": {
        "amount": {"type": "number"},
        "to": {"type": "object", "properties": {"bank": {"default": "own"}}},
    },
    "required": ["amount"],
}


class Size(enum.Enum):
    SMALL = "small"


async def order(params, size: Size, count: int = 1, note: str = None, schema=None):  # noqa: RUF013
    pass


def test_a_signature_gives_json_data_with_defaults():
    given = {"size": "small", "count": "2", "note": None}
    assert by_signature(order, skip=1)(given) == given | {"count": 2, "schema": None}


@pytest.mark.parametrize("given", [{}, {"size": "huge"}, {"size": "small", "colour": "red"}])
def test_a_signature_refuses_what_does_not_fit(given):
    with pytest.raises(ValueError):
        by_signature(order, skip=1)(given)


def test_a_schema_fills_in_nested_defaults():
    checked = by_schema(SCHEMA, writes=True)({"amount": 3, "to": {}})
    assert checked == {"amount": 3, "to": {"bank": "own"}}


@pytest.mark.parametrize("given", [{}, {"amount": "lots"}, {"amount": 3, "tip": 1}])
def test_a_schema_refuses_what_does_not_fit_and_says_where(given):
    with pytest.raises(ValueError, match="tip" if "tip" in given else "amount"):
        by_schema(SCHEMA, writes=True)(given)


def test_a_schema_may_allow_further_names():
    given = {"amount": 3, "tip": 1}
    assert by_schema(SCHEMA | {"additionalProperties": True}, writes=True)(given) == given
