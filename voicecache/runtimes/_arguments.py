"""Validation of a tool's arguments, where the runtime has only a signature or a JSON Schema."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, get_type_hints

from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match
from pydantic import ConfigDict, Field, create_model
from referencing import Registry

Validate = Callable[[dict[str, Any]], dict[str, Any]]


def by_signature(function: Callable[..., object], *, skip: int) -> Validate:
    """Checks the parameters after the first `skip`. Values stay JSON data, as they were sent."""
    hints = get_type_hints(function, include_extras=True)
    parameters = list(inspect.signature(function).parameters.values())[skip:]
    named = [it for it in parameters if it.kind not in (it.VAR_KEYWORD, it.VAR_POSITIONAL)]
    # Under aliases, since a parameter may have a name that pydantic keeps for itself.
    fields: dict[str, Any] = {
        f"field{at}": (
            hints.get(it.name, Any) if it.default is not None else hints.get(it.name, Any) | None,
            Field(... if it.default is it.empty else it.default, alias=it.name),
        )
        for at, it in enumerate(named)
    }
    open_ended = any(it.kind is it.VAR_KEYWORD for it in parameters)
    config = ConfigDict(extra="allow" if open_ended else "forbid", arbitrary_types_allowed=True)
    model = create_model("Arguments", __config__=config, **fields)

    def validate(given: dict[str, Any]) -> dict[str, Any]:
        checked = model.model_validate(given)
        sent: dict[str, Any]
        sent = checked.model_dump(mode="json", by_alias=True, exclude_unset=True, warnings=False)
        return {**{it.name: it.default for it in named if it.default is not it.empty}, **sent}

    return validate


def by_schema(schema: Mapping[str, Any], *, writes: bool) -> Validate:
    """Unless the schema says otherwise, a name that it does not list is refused.

    A read whose schema lists none takes any: its arguments are all in its key.
    """
    properties = schema.get("properties")
    if properties or (writes and properties is not None):
        schema = {"additionalProperties": False, **schema}
    # An empty registry, so that a reference in the schema is never fetched.
    validator = Draft202012Validator(schema, registry=Registry())

    def validate(given: dict[str, Any]) -> dict[str, Any]:
        if error := best_match(validator.iter_errors(given)):
            raise ValueError(f"{'.'.join(map(str, error.path)) or 'value'}: {error.message}")
        return dict(_with_defaults(given, schema))

    return validate


def _with_defaults(value: Any, schema: object) -> Any:
    if not isinstance(schema, Mapping):
        return value
    if isinstance(value, list):
        return [_with_defaults(item, schema.get("items")) for item in value]
    if not isinstance(value, dict):
        return value
    properties = schema.get("properties") or {}
    defaults = {
        name: it["default"]
        for name, it in properties.items()
        if isinstance(it, Mapping) and "default" in it and name not in value
    }
    return {name: _with_defaults(it, properties.get(name)) for name, it in value.items()} | defaults
