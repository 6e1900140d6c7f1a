import pytest

from pulmonode.config.destinations import DicomDestination, FolderDestination, WebDestination
from pulmonode.config.settings import load_settings
from pulmonode.config.tls import ClientTls
from pulmonode.errors import SettingsError
from tests.certificates import Authority

PACS = "ae_title: PACS, host: 127.0.0.1, port: 104"
WEB = 'url: "https://pacs.example.org/web"'


@pytest.fixture
def load(tmp_path):
    def load(block):
        (tmp_path / "node.yaml").write_text(f"destinations:\n  to: {block}\n")
        return load_settings(tmp_path / "node.yaml").destinations["to"]

    return load


def test_the_keys_choose_the_kind(load, tmp_path):
    dicom, web, folder = map(
        load, [f"{{{PACS}, tls: true, commitment: yes}}", '{url: "HTTPS://a/web/studies/"}', "{folder: out}"]
    )
    assert [type(each) for each in (dicom, web, folder)] == [
        DicomDestination,
        WebDestination,
        FolderDestination,
    ]
    assert (dicom.tls, dicom.commitment.wait_seconds) == (ClientTls(), 300)
    assert (web.url, folder.folder) == ("https://a/web", tmp_path / "out")


@pytest.mark.parametrize(
    ("block", "message"),
    [
        ("{ae_title: PACS, port: 104}", "destinations.to.host: missing"),
        (
            f"{{{PACS}, comitment: true}}",
            "destinations.to.comitment: unknown key. Did you mean 'commitment'?",
        ),
        (f"{{{PACS}, tls: {{key: a}}}}", "destinations.to.tls: give the `certificate`"),
        (f"{{{WEB}, commitment: true}}", "destinations.to: `commitment` does not go with `url`"),
        (f"{{{WEB}, user: me}}", "destinations.to: give `user` and `password` together"),
        (f"{{{WEB}, token: hunter2}}", "destinations.to.token: write {env: VARIABLE}"),
        (f"{{{WEB}, tokn: hunter2}}", "destinations.to.tokn: unknown key. Did you mean 'token'?"),
        ('{url: "https://me:hunter2@a/web"}', "destinations.to.url: give no user"),
        ("{url: pacs.example.org/web}", "destinations.to.url: give the service's address"),
        ('{url: "http://pacs.example.org"}', "destinations.to: `url` is not encrypted"),
        ('{url: "http://localhost", tls: true}', "destinations.to: `tls` needs"),
        ('{folder: ""}', "destinations.to.folder: give the path"),
        ("https://me:hunter2@a", "destinations.to: write a block with one of the keys host, url, folder"),
    ],
)
def test_a_mistake_is_told_once_by_its_key_and_quotes_no_secret(load, block, message):
    with pytest.raises(SettingsError) as raised:
        load(block)
    _, told = str(raised.value).splitlines()
    assert (told.strip().startswith(message), "hunter2" in told) == (True, False), told


def test_a_certificate_that_cannot_be_used_is_named_with_the_cause(tmp_path, monkeypatch):
    authority = Authority(tmp_path)
    locked, other = authority.issue("locked", password="sesame"), authority.issue("other")
    for change, cause in [
        ({}, "key_password"),
        ({"key": other.key}, "belongs to another certificate"),
        ({"key": tmp_path / "gone"}, "gone cannot be read: No such file"),
        ({"ca": other.key}, "must hold certificates"),
    ]:
        with pytest.raises(SettingsError, match=cause):
            ClientTls(**locked.as_client | change).context()
    monkeypatch.setenv("KEY_PASSWORD", "sesame")
    assert ClientTls(**locked.as_client, key_password={"env": "KEY_PASSWORD"}).context().check_hostname
