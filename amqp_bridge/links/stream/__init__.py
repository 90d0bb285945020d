"""The ends of a link that speak the Stream protocol."""
