"""The scripted shop that `voicecache demo` and the gateway's page both use."""
