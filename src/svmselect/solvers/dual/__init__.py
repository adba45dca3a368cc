"""The dual solver: kernel SVMs, by sequential minimal optimisation."""
