"""Where results go, and how often they are tried."""

from pulmonode.config.objects import ObjectOptions
from pulmonode.config.values import AETitle, Port, Positive, Text, Values


class Destination(ObjectOptions):
    ae_title: AETitle
    """The AE title that the destination answers to."""
    host: Text
    """Its host name or IP address."""
    port: Port
    """Its DICOM port."""


class DeliverySettings(Values):
    first_retry_seconds: Positive = 2
    """The wait after a first attempt that failed. It doubles with each further one."""
    longest_retry_seconds: Positive = 60
    """The longest wait between attempts. A destination that is down is tried without end."""
    timeout_seconds: Positive = 120
    """How long a destination may take to store one object."""
