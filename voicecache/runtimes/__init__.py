"""Adapters for voice runtimes. Each submodule needs the extra of the same name."""
