"""Queue semantics, the AMQP listeners, shovels and federation."""
