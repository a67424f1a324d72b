"""The rules that concern several distributions at once. Each finding ends with the command that cures it."""
