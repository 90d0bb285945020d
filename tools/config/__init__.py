"""The configuration file, in the syntax and with the keys of rabbitmq.conf."""
