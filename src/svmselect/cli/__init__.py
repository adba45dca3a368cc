"""The command line. Heavy modules are imported lazily, so that --help returns immediately."""
