"""Passwords and tokens, which the settings name but never hold."""

import os
from typing import Self

from pydantic import model_validator

from pulmonode.config.paths import Location
from pulmonode.config.schema import Unquotable
from pulmonode.config.values import Text, Values
from pulmonode.errors import SettingsError

_FORMS = "write {env: VARIABLE} or {file: PATH}, so that the secret itself stays out of the settings"


class Secret(Values):
    env: Text | None = None
    file: Location | None = None

    @model_validator(mode="before")
    @classmethod
    def _refuse_the_secret_itself(cls, value: object) -> object:
        if not isinstance(value, dict | cls):
            raise Unquotable(_FORMS)
        return value

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if (self.env is None) == (self.file is None):
            raise ValueError(_FORMS)
        return self

    def read(self) -> str:
        """Read when it is needed, so that a command with no use for it runs without it."""
        source = self.file or f"the environment variable {self.env}"
        try:
            value = self.file.read_text("utf-8-sig") if self.file else os.environ.get(str(self.env), "")
        except (OSError, UnicodeError) as error:
            cause = getattr(error, "strerror", "it is not UTF-8 text")
            raise SettingsError(f"The secret in {source} cannot be read: {cause}") from None
        if not (value := value.strip("\r\n")):
            raise SettingsError(f"There is no secret in {source}")
        return value
