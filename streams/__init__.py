"""The engine on trio: commit loop, definitions, routing, access, cursors, the Stream listener and client."""
