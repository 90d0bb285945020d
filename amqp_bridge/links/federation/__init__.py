"""Exchanges and queues that draw messages from another broker, as policies say."""
