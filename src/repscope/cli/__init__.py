"""The command line. It reaches the library through ``rs.``, so that ``--help`` imports no torch."""
