"""The tableau solver: linear SVMs on up to 32 rows, one row to a vector lane."""
