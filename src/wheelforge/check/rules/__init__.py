"""The rules of the check, one a file. Each has `findings(context)`, and is listed in check/judge.py."""
