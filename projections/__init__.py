"""Pure folds of the journal and of the readings."""
