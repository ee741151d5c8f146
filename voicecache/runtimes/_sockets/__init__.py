"""What the WebSocket and Twilio runtimes share: an ordered writer and a guarded connection."""
