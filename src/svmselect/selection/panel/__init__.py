"""Weight the subsets, average their models, and project the average onto a few features."""
