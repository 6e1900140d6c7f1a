"""From a sender's call to its images in the spool."""
