import pytest

from pulmonode.errors import SettingsError, UnfitInput
from pulmonode.training.cases import find_cases, held_out_patients


def lay_out(folder, *files):
    for file in files:
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        (folder / file).touch()
    return find_cases(folder, needing="ct")


def test_files_are_found_by_name_in_any_case_and_format(tmp_path):
    cases = lay_out(
        tmp_path, "a/CT.nii.gz", "a/Lung.nrrd", "b/2020/ct/1.dcm", "b/2020/lesions.dcm", "c/notes.txt"
    )
    assert [(case.name, case.patient, set(case.files)) for case in cases] == [
        ("a", "a", {"ct", "lungs"}),
        ("b/2020", "b", {"ct", "opacities"}),
    ]


def test_two_masks_for_one_role_are_refused(tmp_path):
    with pytest.raises(UnfitInput, match=r"both lung\.nii and lungs\.nii"):
        lay_out(tmp_path, "a/ct.nii", "a/lung.nii", "a/lungs.nii")


def test_a_fifth_of_the_patients_with_each_kind_of_label_is_held_out(tmp_path):
    files = [
        f"{kind}{number}/{scan}/{file}.nii"
        for kind in ("lung", "lesion", "ct")
        for number in range(10)
        for scan in "ab"
        for file in ("ct", kind)
    ]
    cases = lay_out(tmp_path, *files)
    assert [patient[:-1] for patient in held_out_patients(cases, (), 0)] == [
        "lesion",
        "lesion",
        "lung",
        "lung",
    ]
    assert held_out_patients(cases, (), 0) != held_out_patients(cases, (), 1)
    assert held_out_patients(cases, ["none"], 0) == []
    with pytest.raises(SettingsError, match="nobody"):
        held_out_patients(cases, ["nobody"], 0)


def test_a_scan_with_missing_slices_is_not_trained_on(tmp_path):
    from pulmonode.dicom_io.synthetic import write_ct_series
    from pulmonode.phantom import make_phantom
    from pulmonode.training.patches import prepare_scan

    for path in write_ct_series(make_phantom(), tmp_path / "a" / "ct")[20:24]:
        path.unlink()
    with pytest.raises(UnfitInput, match="Slices are missing"):
        prepare_scan(*find_cases(tmp_path, needing="ct"))
