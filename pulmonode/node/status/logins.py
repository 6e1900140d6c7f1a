"""Logins, and the limits on guessing. All of it lives in memory, so a restart logs everyone out."""

import hmac
import ipaddress
import math
import secrets
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from pulmonode.node.status.users import is_password

LONGEST_SECONDS = 12 * 3600
LOGINS_PER_USER, SEARCHES_PER_LOGIN = 50, 50


class Limit(NamedTuple):
    """So many wrong passwords at once, and then one in so many seconds."""

    at_once: int
    seconds: float


OF_ONE, OF_ALL = Limit(5, 30), Limit(20, 5)


class TooManyGuesses(Exception):
    def __init__(self, seconds: float) -> None:
        self.seconds = math.ceil(seconds)


@dataclass(eq=False)
class Login:
    user: str
    password_hash: str
    began_at: float
    used_at: float
    cookie: str = field(default_factory=secrets.token_urlsafe)
    token: str = field(default_factory=secrets.token_urlsafe)
    """Every form carries it, and another site cannot know it."""
    searches: dict[str, str] = field(default_factory=dict)
    """A search names a patient, so a URL holds only its key."""
    messages: list[tuple[bool, str]] = field(default_factory=list)
    """For the next page: whether something went well, and the words."""

    def keep_search(self, text: str) -> str:
        key = secrets.token_urlsafe(9)
        self.searches = dict([*self.searches.items(), (key, text)][-SEARCHES_PER_LOGIN:])
        return key


class Logins:
    def __init__(self, idle_seconds: float, clock: Callable[[], float] = time.time) -> None:
        self._idle_seconds, self._clock = idle_seconds, clock
        self._lock, self._hashing = threading.Lock(), threading.Lock()
        self._logins: dict[str, Login] = {}
        self._free_at: dict[str, float] = {}
        """When all the wrong passwords of a caller will have been forgotten."""
        self._key = secrets.token_bytes()

    def log_in(
        self, user: str, password: str, hashes: Mapping[str, str], *, address: str, mark: str
    ) -> Login | None:
        """A browser with the user's `mark` has a limit of its own, so no stranger can lock it out."""
        is_known = hmac.compare_digest(mark.encode(), self.mark(user, mark.partition(".")[0]).encode())
        limits = {mark: OF_ONE} if is_known else {_network_of(address): OF_ONE, "all": OF_ALL}
        # Charged before the slow check, or many guesses at once would all get through.
        self._charge(limits)
        with self._hashing:
            if not is_password(password, hashes.get(user)):
                return None
        with self._lock:
            for caller, limit in limits.items():
                self._free_at[caller] = self._free_at.get(caller, 0) - limit.seconds
            own = [login for login in self._logins.values() if login.user == user]
            if len(own) >= LOGINS_PER_USER:
                del self._logins[min(own, key=lambda login: login.used_at).cookie]
            login = Login(user, hashes[user], began_at=self._clock(), used_at=self._clock())
            self._logins[login.cookie] = login
        return login

    def mark(self, user: str, browser: str | None = None) -> str:
        """For a browser in which the user has logged in."""
        browser = secrets.token_hex(8) if browser is None else browser
        return f"{browser}.{hmac.digest(self._key, f'{browser}.{user}'.encode(), 'sha256').hex()}"

    def find(self, cookie: str, hashes: Mapping[str, str], *, is_use: bool) -> Login | None:
        with self._lock:
            now = self._clock()
            self._logins = {
                key: login
                for key, login in self._logins.items()
                if now - login.used_at < self._idle_seconds
                and now - login.began_at < LONGEST_SECONDS
                and hashes.get(login.user) == login.password_hash
            }
            if (found := self._logins.get(cookie)) and is_use:
                found.used_at = now
            return found

    def log_out(self, login: Login) -> None:
        with self._lock:
            self._logins.pop(login.cookie, None)

    def _charge(self, limits: Mapping[str, Limit]) -> None:
        with self._lock:
            now = self._clock()
            self._free_at = {caller: at for caller, at in self._free_at.items() if at > now}
            charged = {
                caller: self._free_at.get(caller, now) + each.seconds for caller, each in limits.items()
            }
            wait = max(charged[caller] - now - each.at_once * each.seconds for caller, each in limits.items())
            if wait > 0:
                raise TooManyGuesses(wait)
            self._free_at |= charged


def _network_of(address: str) -> str:
    """One IPv6 machine can have a whole /64."""
    return str(ipaddress.ip_network(f"{address}/64", strict=False)) if ":" in address else address
