"""The PostgreSQL database that a node shares with its workers."""

from pulmonode.config.paths import Location
from pulmonode.config.secrets import Secret
from pulmonode.config.values import Port, Text, Values


class DatabaseSettings(Values):
    host: Text
    """The server's name or address, or the folder of its socket."""
    port: Port = 5432
    """The server's port."""
    name: Text = "pulmonode"
    """The database. It must exist, be in UTF-8, and hold nothing else."""
    user: Text = "pulmonode"
    """Its owner."""
    password: Secret | None = None
    """`{env: VARIABLE}` or `{file: PATH}`."""
    ca: Location | None = None
    """The authority of the server's certificate. With it, TLS is required and the server's name is checked.
    Without it, TLS is used if the server offers it."""
