"""Results in words and tables: a file for each analysis, named as its package. No matplotlib."""
