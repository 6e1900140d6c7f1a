"""From a cohort's scans to a score in the archive. The outcomes are made up, and so are the models."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import skops.io

from pulmonode import analyze_folder
from pulmonode.dicom_io.synthetic import write_ct_series
from pulmonode.node.demo.reading import read_report
from pulmonode.phantom import make_phantom
from tests.models.toys import save_toy, toy_fit, toy_table
from tests.needs import pulmonode
from tests.node.mishaps import sabotaged
from tests.peers import Node, Receiver, Scan, storescu

PATIENTS = 20
LABS = (
    "Patient ID;Date;Score A;BMI;Temp;Resp. rate;Lymphocytes (G/L);Creatinine (µmol/L);CRP (mg/L);LDH (U/L)\n"
    "0042;01.01.2000;2,5;31;37,2;18;0,8;70;{crp};200\n"
)
DENSITY = "lungs.mean_attenuation"


def run(*arguments):
    done = pulmonode(*arguments)
    assert done.returncode == 0, done.stderr


@pytest.fixture(scope="module")
def make_scan(tmp_path_factory):
    phantom = make_phantom(spacing_mm=(5.0, 4.0, 4.0))

    def make(folder, shift_hu, **attributes):
        hu = np.where((phantom.hu > -950) & (phantom.hu < -700), phantom.hu + shift_hu, phantom.hu)
        files = write_ct_series(replace(phantom, hu=hu), tmp_path_factory.mktemp("slices"))
        folder.mkdir(parents=True, exist_ok=True)
        return Scan.copy_of(files, folder, PatientAge="072Y", **attributes)

    return make


@pytest.fixture(scope="module")
def site(make_scan, tmp_path_factory):
    """A folder with a trained `model`, two toys beside it, and a clinical table."""
    site = tmp_path_factory.mktemp("site")
    ids = [f"{number:04d}" for number in range(PATIENTS)]
    for number, patient in enumerate(ids):
        make_scan(site / "scans" / patient, 3 * number, PatientID=patient)
    (site / "quick.yaml").write_text("entropy: null\nlesions: null\nsegmentation: {lobes: null}\n")
    analyze_folder(site / "scans", site / "results", site / "quick.yaml")
    rows = (f"{patient};{'yes' if number >= PATIENTS // 2 else 'no'}\n" for number, patient in enumerate(ids))
    (site / "outcomes.csv").write_text("PatientID;died\n" + "".join(rows))
    # The pseudonyms order the patients, and so decide the splits.
    (site / "key").write_text("0" * 64)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PULMONODE_KEY_FILE", str(site / "key"))
        run("export", site / "results", "--out", site / "features.csv")
        tables = site / "features.csv", site / "outcomes.csv"
        # Percentiles follow the planted shift whatever the masks are; measures of spread do not.
        options = "--outcome", "died", "--recipe", "lasso", "--splits", 10, "--columns", "lungs.*Percentile"
        run("train", "prognosis", *tables, *options, "--out", site / "model")

    made = json.loads((site / "model" / "model.json").read_text())["extraction"][""]
    pair = toy_table({f"sharp:{DENSITY}": (-900, -700), f"soft:{DENSITY}": (-900, -700)})
    roles = {"sharp": "B7*", "soft": "B3*"}
    save_toy(
        site / "pair", toy_fit(pair), pair, name="pair", roles=roles, extraction=dict.fromkeys(roles, made)
    )
    labs = toy_table({"score a": (0, 5), "age": (20, 90), "sex=f": (0, 1)})
    save_toy(site / "labs", toy_fit(labs), labs, name="labs", covariates=[*labs, "sex=m"])
    (site / "clinical.csv").write_text(LABS.format(crp=120), "utf-8")
    (site / "scored.yaml").write_text(
        (site / "quick.yaml").read_text() + "predico: true\nmodels: [pair, labs]\n"
    )
    return site


@pytest.fixture(scope="module")
def archive():
    with Receiver() as receiver:
        yield receiver


@pytest.fixture(scope="module")
def node(site, archive):
    destinations = {"pacs": archive.destination | {"objects": ["summary_sr"]}}
    with (
        sabotaged(),
        Node(site, destinations, profile="scored.yaml", models="./model", clinical="clinical.csv") as running,
    ):
        yield running


def send(node, archive, scan, *, number=1):
    """The scores in the newest report of the scan's study, and the measurements of its job."""
    storescu(node.port, *scan.files)
    job = node.wait_for_job(scan.series_uid, number=number)
    findings = json.loads((node.data / "results" / job["result_uid"] / "findings.json").read_text())
    values = {f"{each['region']}.{each['concept']}": each["value"] for each in findings["measurements"]}
    return read_report(archive.of_study(scan.study_uid)[-1].dataset).groups["Prognostic scores"], values


def by_scikit_learn(model, values):
    names = [each["name"] for each in json.loads((model / "model.json").read_text())["inputs"]]
    path = model / "model.skops"
    (estimator,) = skops.io.load(path, trusted=skops.io.get_untrusted_types(file=path))
    return pytest.approx(estimator.predict_proba([[values[name] for name in names]])[0, 1], abs=1e-12)


def test_the_report_has_the_probability_that_scikit_learn_gives(site, node, archive, make_scan, tmp_path):
    exported = pd.read_csv(site / "features.csv")
    assert exported.patient.str.startswith("pn-").all()
    name = json.loads((site / "model" / "model.json").read_text())["name"]
    found = []
    for shift in (3, 54):
        scores, values = send(node, archive, make_scan(tmp_path / str(shift), shift, PatientID="new"))
        found.append(scores[f"Risk by model {name}"].number)
        assert found[-1] == by_scikit_learn(site / "model", values)
    assert found[0] < 0.5 < found[1]

    scores, _ = send(node, archive, make_scan(tmp_path / "far", 85, PatientID="new"))
    assert "outside the training range" in scores[f"Risk by model {name}"].text


def test_clinical_values_give_scores_and_new_ones_a_new_result(site, node, archive, make_scan, tmp_path):
    scan = make_scan(tmp_path, 30, PatientID="0042", PatientSex="F")
    scores, _ = send(node, archive, scan)
    # Age, body mass index, lymphocytes, and C-reactive protein twice.
    assert scores["PREDI-CO score, if this is COVID-19"].number == 5
    inputs = {"score a": 2.5, "age": 72, "sex=f": 1}
    assert scores["Risk by model labs"].number == by_scikit_learn(site / "labs", inputs)

    (site / "clinical.csv").write_text(LABS.format(crp=120) + "0043;01.01.2000;1\n", "utf-8")
    send(node, archive, scan, number=2)
    assert len(archive.of_study(scan.study_uid)) == 1
    (site / "clinical.csv").write_text(LABS.format(crp="<5"), "utf-8")
    scores, _ = send(node, archive, scan, number=3)
    assert scores["PREDI-CO score, if this is COVID-19"].number == 3
    assert len({each.uid for each in archive.of_study(scan.study_uid)}) == 2


def test_two_reconstructions_are_scored_once_and_a_resend_adds_nothing(
    site, node, archive, make_scan, tmp_path
):
    sharp = make_scan(tmp_path / "sharp", 0, PatientID="7", ConvolutionKernel="B70f")
    soft = make_scan(
        tmp_path / "soft", 20, PatientID="7", ConvolutionKernel="B30f", StudyInstanceUID=sharp.study_uid
    )
    scores, first = send(node, archive, sharp)
    assert "also needs the study's 'soft' reconstruction" in scores["Risk by model pair"].text
    scores, second = send(node, archive, soft)
    both = {f"sharp:{DENSITY}": first[DENSITY], f"soft:{DENSITY}": second[DENSITY]}
    assert scores["Risk by model pair"].number == by_scikit_learn(site / "pair", both)
    for scan in (sharp, soft):
        send(node, archive, scan, number=2)
    assert len(archive.of_study(sharp.study_uid)) == 2

    (site / "pair.yaml").write_text((site / "quick.yaml").read_text() + "models: pair\n")
    last = analyze_folder(tmp_path, tmp_path / "out", site / "pair.yaml")[-1]
    risk = json.loads((last.path / "findings.json").read_text())["measurements"][-1]
    assert risk["value"] == by_scikit_learn(site / "pair", both)


def test_the_node_does_not_start_with_a_model_that_its_profile_does_not_suit(site, archive, tmp_path):
    (tmp_path / "other.yaml").write_text("segmentation: {cleanup: open-close}\n")
    unfit = Node(tmp_path, {"pacs": archive.destination}, profile="other.yaml", models=str(site / "model"))
    done = pulmonode("serve", "--config", unfit.config)
    assert done.returncode == 2
    assert "segmentation.cleanup is open-close here" in done.stderr
    assert "Listening" not in done.stderr
