"""Files that are not Rota experiments: those of other systems, and traces."""
