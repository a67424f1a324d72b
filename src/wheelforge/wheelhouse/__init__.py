"""Finished wheels, and the records beside them."""
