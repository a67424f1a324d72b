"""The compiler cache, and sharing it between machines."""
