"""The `VOICECACHE_TABLE__FIELD` variables."""

import os
from typing import Any

from pydantic import BaseModel
from pydantic.fields import FieldInfo
from pydantic_settings import EnvSettingsSource

from voicecache._io.toml import parse_toml
from voicecache._model.errors import InputError

PREFIX = "VOICECACHE_"


class _Source(EnvSettingsSource):
    def decode_complex_value(self, field_name: str, field: FieldInfo, value: Any) -> Any:
        """Arrays and tables are written in TOML. What is not is left for its field to refuse."""
        try:
            return parse_toml(f"value = {value}", "")["value"] if value[0] in "[{" else value
        except InputError:
            return value


def read_environment(model: type[BaseModel]) -> tuple[dict[str, Any], list[str]]:
    """The fields that variables set, and the names of those variables."""
    fields = _Source(
        model,  # type: ignore[arg-type]  # a `BaseSettings` could not be validated with a context
        env_prefix=PREFIX,
        env_nested_delimiter="__",
        env_ignore_empty=True,
    )()
    variables = []
    for variable in sorted(it for it in os.environ if it.startswith(PREFIX) and os.environ[it]):
        name, nested, _ = variable.removeprefix(PREFIX).lower().partition("__")
        # The library passes over these, and a misspelt table must not leave a default in force.
        if nested and not isinstance(fields.get(name), dict):
            raise InputError(f"{variable}: {name} is not a table")
        if name in fields:
            variables.append(variable)
    return fields, variables
