from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pulmonode.cli.shared import DEFAULT_CONFIG, Config, print_table, printable
from pulmonode.errors import SettingsError, TryLater

if TYPE_CHECKING:
    from pulmonode.config.settings import Settings


def check(
    folder: Annotated[
        Path | None, typer.Argument(exists=True, help="Say how the series in here would be routed.")
    ] = None,
    config: Config = DEFAULT_CONFIG,
    sender: Annotated[str, typer.Option(help="The AE title that would send FOLDER.")] = "",
    called: Annotated[str, typer.Option(help="The AE title that it would call; ours if left out.")] = "",
) -> None:
    """Validate the settings, and try the data folder and each server, secret and certificate."""
    from pulmonode.config.settings import load_settings
    from pulmonode.node.admin.probe import try_data_folder

    settings = load_settings(config)
    try_data_folder(settings)
    host, port = settings.listen_address
    senders = ", ".join(allowed.ae_title for allowed in settings.senders) or "this machine only"
    scores = _scores(settings)
    typer.echo(f"{config} is valid.")
    typer.echo(f"The node will listen as {settings.listener.ae_title} on {host}, port {port}, for {senders}.")
    typer.echo(f"Its data folder is {settings.data_dir}.")
    for line in scores:
        typer.echo(printable(line))
    unusable, unready = _try_each(settings)
    can_retrieve = _try_source(settings)
    if folder:
        _explain_routing(folder, settings, sender, called or settings.listener.ae_title)
    if unusable:
        raise SettingsError(
            f"The settings, a secret or a certificate cannot be used for: {', '.join(unusable)}."
        )
    if unready:
        raise TryLater(f"The settings are valid, but these are not ready: {', '.join(unready)}.")
    if not can_retrieve:
        raise TryLater("The settings are valid, but the source for retrieval is not ready.")


def _try_source(settings: "Settings") -> bool:
    """A PACS that will not be queried is no fault unless the settings speak of retrieval."""
    from pulmonode.dicom_io.errors import hushed
    from pulmonode.node.retrieval.trial import try_source

    with hushed():
        if not (tried := try_source(settings)):
            return True
    is_required = "retrieval" in settings.model_fields_set
    address, lines = tried
    typer.echo(f"\nretrieval{'' if is_required else ', if you want it'}: {address}")
    failure = "FAILED" if is_required else "no"
    print_table((("ok" if passed else failure, text) for passed, text in lines), indent="  ")
    return not is_required or all(passed for passed, _ in lines)


def _try_each(settings: "Settings") -> tuple[list[str], list[str]]:
    """The names of what would keep the node from starting, and of what is not ready."""
    from pulmonode.node.admin.probe import probes

    unusable, unready = [], []
    for name, address, probe in probes(settings):
        typer.echo(f"\n{name}: {address}")
        try:
            lines = probe()
        except TryLater as cause:
            lines = [(False, str(cause))]
        except SettingsError as cause:
            lines = [(False, str(cause))]
            unusable.append(name)
        print_table((("ok" if passed else "FAILED", text) for passed, text in lines), indent="  ")
        if not all(passed for passed, _ in lines):
            unready.append(name)
    return unusable, unready


def _scores(settings: "Settings") -> list[str]:
    lines = []
    for profile in settings.load_profiles():
        if profile.models or profile.clinical:
            from pulmonode import context

            lines += [f"Profile {profile.name}: {line}" for line in context.check(profile)]
    return lines


def _explain_routing(folder: Path, settings: "Settings", sender: str, called: str) -> None:
    from pulmonode.dicom_io.errors import hushed
    from pulmonode.node.routing.explanation import explain

    unknown_sender = sender and settings.senders and sender not in [s.ae_title for s in settings.senders]
    if unknown_sender or called not in settings.called_titles:
        cause = f"{sender} is not among the `senders`" if unknown_sender else f"{called} is not our AE title"
        typer.echo(f"\nThe association would be rejected: {cause}.")
        return
    with hushed():
        for heading, verdict in explain(folder, settings, sender=sender, called=called):
            typer.echo(f"\n{printable(heading)}\n  {printable(verdict)}")
