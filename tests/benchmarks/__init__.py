"""Tailrace beside a real RabbitMQ: `make bench`. Each module named rows_*.py adds rows to the table."""
