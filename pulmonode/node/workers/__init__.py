"""Analysis on other machines."""
