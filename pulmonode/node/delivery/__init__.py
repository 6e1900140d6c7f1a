"""From a result to its destinations."""
