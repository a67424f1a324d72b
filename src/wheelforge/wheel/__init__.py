"""Reading, relabelling and merging wheels."""
