"""Everything that deletes."""
