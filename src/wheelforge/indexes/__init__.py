"""From the arguments of a command to the files that it reads."""
