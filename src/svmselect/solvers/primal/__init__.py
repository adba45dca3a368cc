"""The primal active-set solver: linear SVMs on any number of rows."""
