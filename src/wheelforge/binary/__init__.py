"""Reading wheels and binaries into an inventory of their device code."""
