"""Analyses of a landscape: features, substitutes, weights and standard selectors."""
