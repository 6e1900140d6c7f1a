"""How long the node keeps what it has stored."""

from pulmonode.config.values import Values


class RetentionSettings(Values):
    pass
