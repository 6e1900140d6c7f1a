"""What an admin sees and does, for the commands and the status page alike."""
