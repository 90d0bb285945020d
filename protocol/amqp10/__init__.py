"""AMQP 1.0: the type system, and messages as runs of sections. Streams store their messages in this form."""
