"""Selectors: procedures that choose features and fit one model on them."""
