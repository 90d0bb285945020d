"""Codecs and connection state machines, with no I/O."""
