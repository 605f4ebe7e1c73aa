"""Folds that give other systems' views."""
