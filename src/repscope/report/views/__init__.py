"""A file for each kind of result: its findings, plots, tables and caveats."""
