"""Every message, file and view that Rota reads or writes. No I/O beyond reading files."""
