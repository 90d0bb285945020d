"""What an operator touches: the command line, configuration, the HTTP API and the console."""
