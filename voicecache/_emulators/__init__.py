"""Loopback emulators of OpenAI's chat API and Cartesia's speech API, for real vendor clients.

They speak the wire formats that those clients send and parse. What is said, and how soon, is up
to a backend: the benchmark replays recorded calls, and the tests plan pauses and faults.
"""
