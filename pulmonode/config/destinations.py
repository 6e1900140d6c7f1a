"""Where results go, and how often they are tried."""

from pulmonode.config.objects import ObjectOptions
from pulmonode.config.values import AETitle, Port, Positive, Text, Values


class Destination(ObjectOptions):
    ae_title: AETitle
    host: Text
    port: Port


class DeliverySettings(Values):
    first_retry_seconds: Positive = 2
    longest_retry_seconds: Positive = 60
    timeout_seconds: Positive = 120
    """How long a destination may take to store one object."""
