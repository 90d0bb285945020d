"""The AMQP 1.0 front, which shares the AMQP port."""
