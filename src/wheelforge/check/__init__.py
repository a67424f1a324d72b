"""An inventory and a promise give verdicts and findings."""
