"""The results of a selection, and how they are stored and loaded."""
