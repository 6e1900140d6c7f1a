"""The README's commands, run as written, and the manual's links."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from pulmonode.dicom_io.synthetic import write_ct_series
from pulmonode.phantom import make_phantom
from tests.needs import program, pulmonode
from tests.peers import Receiver, free_port, storescu, wait_for

ROOT = Path(__file__).parents[1]
README = (ROOT / "README.md").read_text()
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
COMMANDS = [shlex.split(line, comments=True) for line in re.findall(r"^\$ (.*)", README, re.M)]


def test_the_make_commands_install_and_then_run_the_demo_and_the_tests():
    plans = [
        subprocess.run(
            [program("make"), "--dry-run", "--always-make", "--no-print-directory", *command[1:]],
            cwd=ROOT,
            capture_output=True,
            text=True,
            check=True,
        ).stdout.splitlines()
        for command in COMMANDS
        if command[0] == "make"
    ]
    assert [plan[0].split()[-2:] for plan in plans] == [["venv", ".venv"]] * 2
    assert plans[0][-1] == ".venv/bin/pulmonode demo"
    assert plans[1][-1].startswith(".venv/bin/pytest")


def test_the_other_commands_analyse_a_folder_and_serve_a_pacs(tmp_path):
    analyze, init, check, serve = (command[1:] for command in COMMANDS if command[0] == "pulmonode")
    files = write_ct_series(make_phantom(), tmp_path / "dicom")
    analyze[analyze.index("/path/to/dicom")] = "dicom"
    assert pulmonode(*analyze, cwd=tmp_path).returncode == 0
    [result] = tmp_path.glob("results/*/findings.json")

    assert pulmonode(*init, cwd=tmp_path).returncode == 0
    settings, port, log = tmp_path / "pulmonode.yaml", free_port(), tmp_path / "log"
    with Receiver() as pacs, log.open("w") as stream:
        edits = {
            "\n    ae_title: PACS": "\n    ae_title: RECEIVER",
            "port: 4242": f"port: {pacs.port}",
            "port: 11112": f"port: {port}",
            "quiet_seconds: 20": "quiet_seconds: 1",
        }
        settings.write_text(re.sub("|".join(edits), lambda found: edits[found[0]], settings.read_text()))
        assert pulmonode(*check, cwd=tmp_path).returncode == 0
        with subprocess.Popen(
            [sys.executable, "-m", "pulmonode", *serve], cwd=tmp_path, stderr=stream
        ) as node:
            try:
                wait_for(lambda: "Listening" in log.read_text(), "the node", 60)
                storescu(port, *files)
                wait_for(lambda: "job 1 delivered" in log.read_text(), "the result")
            finally:
                node.terminate()
    assert node.returncode == 0
    assert "Serving the status page" in log.read_text()
    assert len(pacs.received) == len(list(result.parent.glob("*.dcm"))) > 3


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    assert [page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in README] == []
