"""`bench --runtime`: recorded calls through a real runtime and its real vendor clients.

A modelled caller speaks each call's words to a bot. The bot's model and voice are emulators on
loopback, which answer with the recorded replies after stated delays.
"""
