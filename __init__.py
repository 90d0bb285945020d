"""Tailrace, a log-first message broker."""
