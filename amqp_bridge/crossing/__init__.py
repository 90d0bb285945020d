"""Streams for AMQP clients: publishing to one, consuming from one, and reading its entries as messages."""
