"""Cross-validated ridge regression, with one fold in each lane of a vector."""
