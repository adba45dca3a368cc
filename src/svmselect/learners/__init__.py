"""One module for each kind of model that a search can cross-validate."""
