"""The one TOML file, with overrides from the environment, that every command reads."""

from voicecache._config.file import Config, ConfigOption, load

__all__ = ["Config", "ConfigOption", "load"]
