"""Read files into labelled tables, and write tables as CSV."""
