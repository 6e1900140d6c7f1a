import typer

from pulmonode.cli.shared import DEFAULT_CONFIG, Config
from pulmonode.errors import SettingsError


def init(config: Config = DEFAULT_CONFIG) -> None:
    """Write a commented settings file, and make the status page's password. Nothing is overwritten."""
    from pulmonode.config.settings import TEMPLATE, load_settings
    from pulmonode.config.status import USUAL_PORT
    from pulmonode.node.status.users import ADMIN, Users, new_password

    try:
        config.parent.mkdir(parents=True, exist_ok=True)
        with config.open("xb") as stream:
            stream.write(TEMPLATE.read_bytes())
    except FileExistsError as error:
        raise SettingsError(
            f"{error.filename} exists, and is left as it is. Choose another with --config."
        ) from None
    typer.echo(f"Wrote {config}. Enter your PACS under `destinations`, then run `pulmonode check`.")
    users = Users(load_settings(config).status)
    typer.echo(f"\nWhile the node runs, its status page is at http://127.0.0.1:{USUAL_PORT}")
    if users.path.exists():
        typer.echo(f"Its users are those in {users.path}. `pulmonode password` makes a new password.")
    else:
        users.set_password(ADMIN, made := new_password())
        typer.echo(f"  User:     {ADMIN}\n  Password: {made}")
        typer.echo("The password is not shown again. `pulmonode password` makes a new one.")
