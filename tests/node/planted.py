"""Patient data to plant in scans, and a search for it in whatever the node shows or keeps."""

import base64
import sqlite3
from contextlib import closing

VALID = {
    "PatientName": "Zebulon^Quixote",
    "PatientID": "QX-774411",
    "PatientBirthDate": "19310723",
    "OtherPatientNames": "Yolanda^Xanthippe",
    "AccessionNumber": "ACC-995511",
    "StudyDate": "19870614",
    "SeriesDescription": "Chest of Zebulon",
}
MALFORMED = {
    "PatientName": "Zebulon^Quixote^a^b^c^d=e=f=Xanthippe" + "x" * 70,
    "PatientID": "QX-774411\\QX-774411\x07" + "9" * 70,
    "PatientBirthDate": "1931.07.23",
    "PatientAge": "Quixote",
    "PatientSex": "Zebulon",
    "AccessionNumber": "ACC-995511" * 3,
    "StudyDate": "14/06/1987",
    "StudyTime": "Quixote",
    "SpecificCharacterSet": "ZEBULON",
}
COMMENT = "Zebulon Quixote QX-774411 19310723 is unknown"
"""What a peer might say with a failure status."""
NEEDLES = (
    *("Zebulon", "Quixote", "Yolanda", "Xanthippe", "QX-774411", "ACC-995511"),
    *("19310723", "1931.07.23", "1931-07-23", "19870614", "1987-06-14", "14/06/1987"),
)


def leaks(content, *more):
    """The lines of some text or bytes that hold a planted value or one of `more`, plain or in base64."""
    content = content if isinstance(content, bytes) else content.encode()
    plain = [needle.encode() for needle in (*NEEDLES, *more)]
    coded = [
        base64.b64encode(each[skip:])[: (len(each) - skip) // 3 * 4] for each in plain for skip in range(3)
    ]
    needles = [each.lower() for each in (*plain, *coded) if len(each) >= 7]
    return [line[:300] for line in content.splitlines() if any(each in line.lower() for each in needles)]


def workflow_tables(data_dir):
    """Every row of DBOS's tables, and the files' bytes, in which deleted rows linger."""
    with closing(sqlite3.connect(data_dir / "workflows.sqlite")) as connection:
        rows = "\n".join(connection.iterdump()).encode()
    return b"\n".join([rows, *(path.read_bytes() for path in data_dir.glob("workflows.sqlite*"))])
