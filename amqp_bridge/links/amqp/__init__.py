"""The ends of a link that speak AMQP 0-9-1."""
