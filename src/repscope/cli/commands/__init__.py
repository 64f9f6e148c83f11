"""A thin file for each command. Its ``run`` function is the command."""
