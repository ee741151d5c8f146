"""OpenAI's wire format, read and written once for the providers, runtimes and gateway."""
