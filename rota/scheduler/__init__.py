"""The pure scheduler: no I/O, no clock, no random source."""
