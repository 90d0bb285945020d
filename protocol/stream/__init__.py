"""The RabbitMQ Stream protocol, with no I/O."""
