"""Unpacking zip files, tar files and compressed files."""
