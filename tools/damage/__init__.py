"""Damage as an operator sees it: by stream and queue, where the store knows only numbered logs."""
