"""Whether the DLLs that Windows libraries import would be found, and have what is taken from them."""
