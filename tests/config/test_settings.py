import re

import pytest
import yaml

from docs import write_reference
from pulmonode.config.settings import TEMPLATE, Settings, load_settings
from pulmonode.errors import SettingsError

SMALLEST = """
listener: {ae_title: PULMONODE, port: 11112}
destinations:
  pacs: {ae_title: PACS, host: 127.0.0.1, port: 4242}
data_dir: ./data
profile: default
series: {quiet_seconds: 20}
"""
DESTINATION = "destinations: {pacs: {ae_title: PACS, host: 127.0.0.1, port: 4242}}\n"
SHARED = {"models", "clinical"}


@pytest.fixture
def load(tmp_path):
    def load(text):
        (tmp_path / "pulmonode.yaml").write_text(text)
        return load_settings(tmp_path / "pulmonode.yaml")

    return load


def test_the_smallest_settings_listen_on_loopback_only(load):
    assert load(SMALLEST).listen_address == ("127.0.0.1", 11112)


def test_listing_senders_opens_the_node_to_the_network(load):
    loaded = load(SMALLEST + "senders: [CT1, {ae_title: 1234, host: 192.0.2.0/24}]")
    assert loaded.listen_address == ("0.0.0.0", 11112)
    assert [(s.ae_title, str(s.host)) for s in loaded.senders] == [("CT1", "None"), ("1234", "192.0.2.0/24")]


def test_paths_are_relative_to_the_file(load, tmp_path):
    (tmp_path / "site.yaml").write_text("entropy: null")
    loaded = load(DESTINATION + "profile: site.yaml")
    assert (loaded.data_dir, loaded.profile) == (tmp_path / "data", str(tmp_path / "site.yaml"))


def test_the_template_shows_the_true_defaults(load):
    plain = load(TEMPLATE.read_text())
    assert plain.model_copy(update={"rules": ()}) == load(SMALLEST)
    opened = load(
        re.sub(
            r"# (?=- \{|objects:|seg_type|empty_frames|sr_title|patience_|analysis:|delivery:)",
            "",
            TEMPLATE.read_text(),
        )
    )
    assert (opened.analysis, opened.delivery) == (plain.analysis, plain.delivery)
    assert opened.series.longest_wait_seconds == plain.series.longest_wait_seconds
    assert len(opened.senders) == 2


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("listner: {}", "listner: unknown key. Did you mean 'listener'?"),
        ("listener: {port: 70000}", "listener.port: Input should be less than or equal to 65535"),
        ("listener: {port: yes}", "listener.port: give a number"),
        ("listener: {ae_title: A_TITLE_THAT_IS_TOO_LONG}", "listener.ae_title: an AE title has 1 to 16"),
        ("listener: {host: 0.0.0.0}", "listener.host: list the allowed `senders`"),
        ("senders: CT1", "senders: write a list"),
        ("series: 20", "series: write a block"),
        ("series: {quiet_secs: 5}", "series.quiet_secs: unknown key. Did you mean 'quiet_seconds'?"),
        ("series: {quiet_seconds: -1}", "series.quiet_seconds: Input should be greater than 0"),
        ("profile: pnemonia", "profile: There is no profile 'pnemonia'. Did you mean 'pneumonia'?"),
        ("rules: [{name: a, destinations: [pax]}]", "rules.0.destinations: there is no destination 'pax'"),
        ("rules: [{name: a, destinations: []}]", "rules.0.destinations: give at least one"),
        ("rules: [{name: a, where: {attribute: StudyDescripton, equals: x}}]", "mean 'StudyDescription'?"),
        ("rules: [{name: a, where: {attribute: Modality}}]", "rules.0.where.0: add a test"),
        ("rules: [{name: a, where: {attribute: Modality, equal: CT}}]", "Did you mean 'equals'?"),
        ("rules: [{name: a, where: {attribute: RequestAttributesSequence, equals: x}}]", "inside a sequence"),
    ],
)
def test_a_mistake_names_its_key_and_the_fix(load, lines, message):
    with pytest.raises(SettingsError, match=re.escape(message)):
        load(DESTINATION + lines)


def test_the_reference_is_that_of_the_types():
    assert write_reference.PAGE.read_text() == write_reference.page(), "run docs/write_reference.py"


def test_every_key_is_explained():
    fields = [
        (path, *each) for path, block in write_reference.blocks() for each in block.model_fields.items()
    ]
    assert [f"{path}.{key}" for path, key, field in fields if not field.description] == []


def test_the_examples_in_the_manual_load(load):
    text = "".join(page.read_text() for page in write_reference.PAGE.parent.glob("*.md"))
    examples = re.findall(r"```yaml\n(.*?)```", text, re.DOTALL)
    # The rest are profiles, which share two keys with the settings.
    ours = [each for each in examples if set(yaml.safe_load(each)) & (set(Settings.model_fields) - SHARED)]
    assert len(ours) > 3
    for example in ours:
        assert load(example if re.search("^destinations:", example, re.M) else DESTINATION + example)
