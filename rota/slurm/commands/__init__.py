"""One module for each command. Its `main(arguments)` returns the exit status."""
