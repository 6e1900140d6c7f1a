import sys
from contextlib import closing, suppress
from typing import Annotated

import typer

from pulmonode.cli.shared import DEFAULT_CONFIG, Config, operator
from pulmonode.errors import SettingsError


def password(
    user: Annotated[str, typer.Argument(help="One who is not a user yet becomes one.")] = "admin",
    config: Config = DEFAULT_CONFIG,
    ask: Annotated[
        bool, typer.Option("--ask", help="Read a password of your own from the terminal or standard input.")
    ] = False,
    remove: Annotated[bool, typer.Option("--remove", help="Remove the user.")] = False,
) -> None:
    """Make a new password for the status page. It counts at once, and ends the user's logins."""
    from pulmonode.config.settings import load_settings
    from pulmonode.node.admin.history import History
    from pulmonode.node.status.users import Users, new_password, user_name
    from pulmonode.node.store import audit
    from pulmonode.node.store.database import NoNodeYet

    if ask and remove:
        raise SettingsError("Give --ask or --remove, not both.")
    settings, user = load_settings(config), user_name(user)
    users, history = Users(settings.status), None
    # Before a node's first start there is no trail, and nothing that a password guards.
    with suppress(NoNodeYet):
        history = History.of(settings)
    if remove:
        users.remove(user)
        typer.echo(f"{user} is removed.")
    elif ask:
        users.set_password(user, _ask())
        typer.echo(f"The password of {user} is set.")
    else:
        users.set_password(user, made := new_password())
        typer.echo(f"The password of {user}, which is not shown again: {made}")
    if history:
        act = audit.Act.REMOVED_USER if remove else audit.Act.SET_PASSWORD
        with closing(history.database), history.database.writing() as session:
            audit.record(session, act, operator(), detail=user)


def _ask() -> str:
    if sys.stdin.isatty():
        return typer.prompt("Password", hide_input=True, confirmation_prompt=True)
    return sys.stdin.readline().rstrip("\r\n")
