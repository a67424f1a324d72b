"""Asking the kernel what a build reads of this machine, whichever program reads it."""
