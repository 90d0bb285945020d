"""The web console: plain ES modules in `static/`, which use nothing but the documented HTTP API."""
