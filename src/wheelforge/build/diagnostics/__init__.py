"""Telling the user why a build or a test failed."""
