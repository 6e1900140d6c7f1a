"""Which series of a study are analysed, how, and whose result stands."""
