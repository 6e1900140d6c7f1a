"""Carrying a job out: the sweep, the attempt and the analysis process."""
