"""Who may log in. The file is read at each request, so a change counts at once."""

import hashlib
import hmac
import json
import os
import re
import secrets
import tempfile
import unicodedata
from pathlib import Path

from pulmonode.config.status import StatusSettings
from pulmonode.errors import SettingsError

FORMAT = 1
ADMIN = "admin"
SHORTEST_PASSWORD, LONGEST_PASSWORD = 12, 256
# scrypt's n, r and p: 16 MB a try, and one of the settings that OWASP gives as its minimum.
COST = (1 << 14, 8, 5)
# Without the letters and digits that are read for each other.
_ALPHABET = "abcdefghjkmnpqrstuvwxyz23456789"
_HASH = re.compile(r"scrypt(\$[1-9][0-9]*){3}(\$([0-9a-f]{2})+){2}")


def new_password() -> str:
    """99 bits."""
    return "-".join("".join(secrets.choice(_ALPHABET) for _ in range(5)) for _ in range(4))


def user_name(typed: str) -> str:
    if not re.fullmatch(r"\w[\w.@-]{0,63}", name := typed.strip().lower()):
        raise SettingsError("A user's name has up to 64 letters, digits and the signs . _ - @")
    return name


def _hash(password: str, salt: bytes, cost: tuple[int, ...] = COST) -> str:
    n, r, p = cost
    key = hashlib.scrypt(unicodedata.normalize("NFKC", password).encode(), salt=salt, n=n, r=r, p=p, dklen=32)
    return f"scrypt${n}${r}${p}${salt.hex()}${key.hex()}"


def _new_hash(password: str) -> str:
    if not SHORTEST_PASSWORD <= len(password) <= LONGEST_PASSWORD:
        raise SettingsError(f"A password has {SHORTEST_PASSWORD} to {LONGEST_PASSWORD} characters.")
    return _hash(password, secrets.token_bytes(16))


def is_password(password: str, stored: str | None) -> bool:
    """It takes as long for a user who does not exist."""
    if stored is None:
        _hash(password, b"")
        return False
    _, *cost, salt, _ = stored.split("$")
    return hmac.compare_digest(_hash(password, bytes.fromhex(salt), tuple(map(int, cost))), stored)


class Users:
    def __init__(self, settings: StatusSettings) -> None:
        assert settings.users, "load_settings gives it"
        self.path, self._secret = settings.users, settings.password
        self._of_secret: tuple[str, str] | None = None

    def hashes(self) -> dict[str, str]:
        """By name."""
        if not self._secret:
            return self._read()
        password = self._secret.read()
        if not self._of_secret or self._of_secret[0] != password:
            self._of_secret = password, _new_hash(password)
        return self._read() | {ADMIN: self._of_secret[1]}

    def set_password(self, name: str, password: str) -> None:
        self._require_in_file(name)
        self._write(self._read() | {name: _new_hash(password)})

    def remove(self, name: str) -> None:
        self._require_in_file(name)
        users = self._read()
        if not users.pop(name, None):
            raise SettingsError(f"There is no user '{name}'. The users are: {', '.join(users) or 'none'}.")
        self._write(users)

    def _require_in_file(self, name: str) -> None:
        if self._secret and name == ADMIN:
            raise SettingsError(f"The password of {ADMIN} is the secret in status.password. Change it there.")

    def _read(self) -> dict[str, str]:
        try:
            content = json.loads(self.path.read_bytes())
            if content["format"] == FORMAT and all(map(_HASH.fullmatch, content["users"].values())):
                return content["users"]
        except FileNotFoundError:
            return {}
        except OSError as error:
            raise SettingsError(f"{self.path} cannot be read: {error.strerror}.") from None
        except (ValueError, KeyError, TypeError, AttributeError):
            pass
        raise SettingsError(
            f"{self.path} is damaged, or from a later release. Delete it, and run `pulmonode password`."
        )

    def _write(self, users: dict[str, str]) -> None:
        path = self.path.resolve()
        descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
        try:
            with os.fdopen(descriptor, "w") as file:
                print(json.dumps({"format": FORMAT, "users": users}, indent=1), file=file, flush=True)
                os.fsync(descriptor)
                # The node must still be able to read it after root has written it.
                if path.exists():
                    os.fchmod(descriptor, path.stat().st_mode & 0o660)
                if os.geteuid() == 0:
                    owner = (path if path.exists() else path.parent).stat()
                    os.fchown(descriptor, owner.st_uid, owner.st_gid)
            Path(draft).replace(path)
        finally:
            Path(draft).unlink(missing_ok=True)
