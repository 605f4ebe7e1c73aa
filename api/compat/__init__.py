"""Routes of other systems, each served only under `--compat NAME`."""
