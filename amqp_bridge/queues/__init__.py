"""Queues as cursors on logs. Nothing here knows which protocol a message came by or leaves by."""
