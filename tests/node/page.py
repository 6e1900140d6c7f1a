"""The status page over a desk, and a caller that keeps cookies as a browser does."""

import json
import re
from contextlib import contextmanager
from dataclasses import dataclass

import requests

from pulmonode.node.admin.health import Health
from pulmonode.node.status.server import serving
from pulmonode.node.status.users import Users, _hash
from pulmonode.node.store.audit import Refusals
from tests.node.desk import Desk, open_desk
from tests.peers import free_port

PASSWORD = "correct horse battery"
HASHES = {"admin": _hash(PASSWORD, b"salt", (2, 1, 1))}
"""At the least cost, so that a login takes no time."""


class Caller(requests.Session):
    def __init__(self, url):
        super().__init__()
        self.url, self.trust_env, self.token = url, False, ""

    def request(self, method, path, **more):
        return super().request(method, self.url + path, timeout=120, **more)

    def log_in(self, user="admin", password=PASSWORD, **more):
        answer = self.post("/login", data={"user": user, "password": password}, **more)
        if found := re.search(r'name="token" value="(.+?)"', answer.text):
            self.token = found[1]
        return answer

    def submit(self, path, **form):
        return self.post(path, data={"token": self.token} | form)


def listed(answer):
    """The numbers of the jobs in a list."""
    return [int(number) for number in re.findall(r'class="row" href="/jobs/(\d+)"', answer.text)]


@dataclass
class Page:
    desk: Desk
    url: str
    refusals: Refusals

    @property
    def users(self):
        return Users(self.desk.settings.status)

    def stranger(self):
        return Caller(self.url)

    def admin(self):
        caller = Caller(self.url)
        assert caller.log_in().status_code == 200
        return caller

    def trail(self, **filters):
        """The oldest first."""
        self.refusals.write(self.desk.database)
        return self.desk.history.audit_entries(None, **filters)[::-1]


@contextmanager
def open_page(folder, *, has_admin=True, status=None, **settings):
    with open_desk(
        folder, status={"port": free_port(), "host": "127.0.0.1"} | (status or {}), **settings
    ) as desk:
        if has_admin:
            desk.settings.status.users.write_text(json.dumps({"format": 1, "users": HASHES}))
        refusals = Refusals()
        with serving(desk.settings, desk.history, Health(desk.database), refusals) as url:
            yield Page(desk, url, refusals)
