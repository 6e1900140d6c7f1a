"""The tables and the data folder."""
