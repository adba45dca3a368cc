"""The scores of the subsets, and the queries on them."""
