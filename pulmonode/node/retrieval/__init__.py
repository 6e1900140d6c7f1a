"""Finding studies in an archive, and pulling them."""
