import pandas as pd
import pytest

from pulmonode.errors import SettingsError, UnfitInput
from pulmonode.node.retrieval.cohort import read_list
from pulmonode.node.retrieval.query import Query

NUMBERS = [Query(accession=each) for each in ("007", "0123", "AB9")]
VISITS = [
    Query(patient_id=id_, first=day, last=day) for id_, day in (("01", "2026-01-02"), ("2", "2026-01-31"))
]


def queries(tmp_path, content, **options):
    (path := tmp_path / "list.csv").write_bytes(content.encode())
    return [entry.query for entry in read_list(path, **options)[1]]


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("007\n0123\nAB9", {}, NUMBERS),
        ("\ufeff 007 \r\n\r\n0123,\r\nAB9,\r\n".replace("007 ", "007 ,"), {}, NUMBERS),
        ('My cohort\n\nAccession No.\n="007"\n0123\nAB9\n', {}, NUMBERS),
        ("Note;ACCESSION_NUMBER;id\n;007;s1\nx;0123;s2\n;AB9;s3\nTotal;;\n", {}, NUMBERS),
        ("Auftrag\n007\n0123\nAB9\n", {"by": "accession"}, NUMBERS),
        ("PatientID,Order\npn-1,007\npn-2,0123\npn-3,AB9\n", {"by": "accession", "column": "order"}, NUMBERS),
        ("MRN;Study date;Birth date\n01;02/01/2026;1950-01-01\n2;31/01/2026;\n3;;\n", {}, [*VISITS, None]),
        ("1.2.840.1\n1.2.840.2\n", {}, [Query(study_uid="1.2.840.1"), Query(study_uid="1.2.840.2")]),
        ("Accession,PatientID\n,P1\n,P2\n", {}, [None] * 2),
        ("Accession,x\n*,1\n?,1\nA?,1\nA\\B,1\n,1\nn/a,1\n", {}, [None] * 6),
    ],
)
def test_a_list_is_read_as_people_save_it(tmp_path, content, options, expected):
    found = queries(tmp_path, content, **options)
    assert [each for each in found if each] == [each for each in expected if each]
    assert len(found) >= len(expected)


def test_a_workbook_is_read_from_the_sheet_with_the_list(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "list.xlsx") as book:
        pd.DataFrame({"Notes": ["from the registry"]}).to_excel(book, sheet_name="About", index=False)
        pd.DataFrame({"Accession": ["007", "0123", "AB9"]}).to_excel(book, sheet_name="List", startrow=2)
    assert [entry.query for entry in read_list(path)[1]] == NUMBERS


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        ("Accession\n", "no rows"),
        ("Subject\n1\n2\n", "does not say what it lists"),
        ("007,Ada\n008,Liv\n", "several columns"),
        ("Accession\n1.23457E+15\n", "row 2.*spreadsheet has rounded"),
        ("PatientID,Date\n1,01/02/2026\n", "row 2.*which part is the day"),
    ],
)
def test_an_ambiguous_list_is_refused_with_the_cause(tmp_path, content, cause):
    with pytest.raises((SettingsError, UnfitInput), match=cause):
        queries(tmp_path, content)


@pytest.mark.parametrize("keys", [{}, {"accession": " "}, {"patient_id": "*"}, {"study_uid": "1.2\\1.3"}])
def test_no_query_can_match_everything(keys):
    with pytest.raises(ValueError, match="everything"):
        Query(**keys)
