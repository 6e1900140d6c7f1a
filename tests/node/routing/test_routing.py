import pytest
from pydicom import Dataset

from pulmonode.config.settings import TEMPLATE, Settings, load_settings
from pulmonode.node.routing.rules import route

PEER = {"ae_title": "PACS", "host": "127.0.0.1", "port": 104}


def header(**attributes):
    dataset = Dataset()
    dataset.update(attributes)
    return dataset


@pytest.fixture(scope="module")
def profile_for():
    settings = load_settings(TEMPLATE)
    return lambda **attributes: route(header(**attributes), settings, sender="CT", called="PULMONODE").profile


@pytest.mark.parametrize(
    "text",
    [
        "Pneumonia",
        "COVID-19 pneumonia, follow-up",
        "CT CHEST WITHOUT CONTRAST PNEUMONIA",
        "CT chest w/o contrast - pneumonia",
        "CT CHEST WO IV CONTRAST, known pneumonia",
        "Non-contrast CT for pneumonia",
        "Thorax^Pneumonia_native (Adult)",
        "Worsening pneumonia, rule out abscess",
        "COVID positive. No improvement on oxygen",
    ],
)
def test_a_stated_pneumonia_selects_its_profile(profile_for, text):
    assert profile_for(StudyDescription=text) == "pneumonia"


@pytest.mark.parametrize(
    "text",
    [
        "",
        "CT CHEST WITHOUT CONTRAST",
        "No pneumonia",
        "no fever, cough or pneumonia",
        "No evidence of pneumonia",
        "No contrast, no pneumonia",
        "CT without contrast, r/o pneumonia",
        "Rule out pneumonia",
        "rule-out: embolism; pneumonia",
        "R/O PNEUMONIA",
        "RO pneumonia",
        "CHEST_RULEOUT_PNEUMONIA",
        "pneumonia r/o",
        "Pneumonia, rule out",
        "Pneumonia: no",
        "pneumonia ruled out",
        "Pneumonia. Excluded.",
        "exclude pneumonia",
        "Negative for COVID",
        "COVID-19 (-)",
        "COVID -ve",
        "non-COVID",
        "Pneumonia?",
        "?pneumonia",
        "query pneumonia",
        "Suspected pneumonia",
        "pneumonia unlikely",
        "pneumonia vs oedema",
        "evaluate for pneumonia",
        "Cough. Eval pneumonia",
        "signs of pneumonia",
        "history of pneumonia",
        "h/o pneumonia",
        "post-COVID",
        "pneumonia, resolved",
        "COVID screening",
        "COVID test",
        "doesn't have pneumonia",
        "usual interstitial pneumonia",
        "Mycoplasma pneumoniae serology",
        "pneumonitis",
    ],
)
def test_a_denied_doubted_or_past_pneumonia_does_not(profile_for, text):
    assert profile_for(StudyDescription=text) == "default"


def test_the_reason_counts_and_a_doubt_there_outweighs_the_description(profile_for):
    def order(reason):
        return [header(ReasonForTheRequestedProcedure=reason)]

    assert profile_for(StudyDescription="Chest", RequestAttributesSequence=order("pneumonia")) == "pneumonia"
    assert (
        profile_for(StudyDescription="Pneumonia", RequestAttributesSequence=order("pneumonia?")) == "default"
    )


@pytest.mark.parametrize(
    ("match", "matches"),
    [
        ({}, True),
        ({"sender": ["CT1", "CT2"]}, True),
        ({"sender": "CT2"}, False),
        ({"sender": "CT1", "called": "STUDY"}, False),
        ({"where": {"attribute": "imagetype", "equals": "axial"}}, True),
        ({"where": {"attribute": "Convolution Kernel", "contains": ["lung", 70]}}, True),
        ({"where": {"attribute": "ConvolutionKernel", "equals": "B70"}}, False),
        ({"where": {"attribute": "SliceThickness", "equals": 1.25}}, True),
        ({"where": {"attribute": "SliceThickness", "at_least": 1, "at_most": 1.25}}, True),
        ({"where": {"attribute": "SliceThickness", "at_most": 1}}, False),
        ({"where": {"attribute": "KVP", "at_most": 140}}, False),
        ({"where": {"attribute": "ContrastBolusAgent", "unless": "iohexol"}}, True),
        (
            {"where": [{"attribute": "Rows", "equals": 512}, {"attribute": "ImageType", "unless": "axial"}]},
            False,
        ),
    ],
)
def test_the_first_rule_that_matches_decides(match, matches):
    rules = [{"name": "first", "destinations": "b", **match}, {"name": "second", "profile": "pneumonia"}]
    settings = Settings.model_validate({"destinations": {"a": PEER, "b": PEER}, "rules": rules})
    image = header(
        ImageType=["ORIGINAL", "AXIAL"], ConvolutionKernel="B70f", SliceThickness="1.250", Rows=512
    )
    chosen = route(image, settings, sender="CT1", called="PULMONODE")
    expected = ("first", "default", ("b",)) if matches else ("second", "pneumonia", ("a", "b"))
    assert (chosen.rule, chosen.profile, chosen.destinations) == expected
