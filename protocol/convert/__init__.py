"""Messages between AMQP 0-9-1 and AMQP 1.0, by RabbitMQ's rules, bytes to bytes.

Those rules drop or change some things. `to_amqp10` also puts each such property or header, as it was sent, in the
binary annotation `x-basic-kept`, whose content is a 0-9-1 property list. `to_amqp091` lays that over what it converts.
"""
