"""What the node would do with a folder's series, in words."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from pulmonode.config.settings import Settings
from pulmonode.dicom_io.series import find_series
from pulmonode.errors import NothingToAnalyse, UnfitInput
from pulmonode.node.routing.ranking import advantage, precedence
from pulmonode.node.routing.rules import Route
from pulmonode.node.routing.triage import Triager


def explain(folder: Path, settings: Settings, *, sender: str, called: str) -> Iterator[tuple[str, str]]:
    """A heading and a verdict for each series, as if they had all come at once."""
    triager, found = Triager(settings), {series.uid: series.files for series in find_series(folder)}
    # Files in a folder have no order of arrival, so none corrects another.
    triages = {
        uid: triager(dict.fromkeys(files, 0.0), sender=sender, called=called) for uid, files in found.items()
    }
    turns = defaultdict(list)
    for uid in sorted(triages, key=lambda uid: precedence(triages[uid].rank, uid), reverse=True):
        turns[triages[uid].identity, triages[uid].contest].append(uid)
    for rivals in turns.values():
        for turn, uid in enumerate(rivals):
            triage = triages[uid]
            match triage.outcome:
                case NothingToAnalyse() as cause:
                    verdict = f"skipped: {cause}"
                case UnfitInput() as cause:
                    verdict = f"refused: {cause}"
                case Route() as route if turn:
                    verdict = (
                        f"{_choice(route, turn, len(rivals))}, after series {rivals[turn - 1]}, which "
                        f"{advantage(triages[rivals[turn - 1]].rank, triage.rank)}. "
                        f"If none before it shows whole lungs: {route}"
                    )
                case Route() as route:
                    verdict = (
                        f"{_choice(route, turn, len(rivals))}; if it proves to be a chest volume: {route}"
                    )
            yield f"Series {uid} ({len(found[uid])} files) {triage.facts.get('description', '')}", verdict


def _choice(route: Route, turn: int, rivals: int) -> str:
    if route.choice == "all":
        return "the rule takes all series"
    return f"choice {turn + 1} of {rivals} for the study{f' and {route.choice}' * (route.choice != 'best')}"
