"""The experiment that `rota demo` runs."""
