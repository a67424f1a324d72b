"""From files to an inventory of their device code."""
