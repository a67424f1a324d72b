"""From a failed build's log to its cause."""
