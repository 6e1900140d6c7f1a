import pytest

from pulmonode.config.schema import validate
from pulmonode.config.secrets import Secret
from pulmonode.config.tls import ClientTls
from pulmonode.errors import SettingsError


@pytest.mark.parametrize("saved", [b" pass word ", b" pass word \n", b"\xef\xbb\xbf pass word \r\n"])
def test_a_file_gives_its_secret_as_any_editor_saves_it(tmp_path, saved):
    (tmp_path / "secret").write_bytes(saved)
    assert Secret(file=tmp_path / "secret").read() == " pass word "


def test_the_environment_is_read_when_the_secret_is_needed(monkeypatch):
    monkeypatch.delenv("PACS_TOKEN", raising=False)
    secret = Secret(env="PACS_TOKEN")
    with pytest.raises(SettingsError, match="no secret in the environment variable PACS_TOKEN"):
        secret.read()
    monkeypatch.setenv("PACS_TOKEN", "token")
    assert secret.read() == "token"


@pytest.mark.parametrize("written", ["hunter2", 12345678])
def test_a_secret_in_the_settings_is_refused_and_not_repeated(written):
    with pytest.raises(SettingsError, match=r"key_password: write \{env") as refusal:
        validate(ClientTls, {"key_password": written}, source="settings")
    assert str(written) not in str(refusal.value)


def test_a_missing_certificate_is_named(tmp_path):
    with pytest.raises(SettingsError, match=r"absent\.pem cannot be read: No such file"):
        ClientTls(certificate=tmp_path / "absent.pem").context()
