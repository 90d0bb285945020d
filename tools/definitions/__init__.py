"""Definitions in RabbitMQ's JSON: everything about a broker but its messages and positions."""
