"""From a planned cell to a checked wheel."""
