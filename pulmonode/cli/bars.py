"""Progress bars on standard error, so that standard output holds only results."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from pulmonode.progress import Progress, quiet


@contextmanager
def progress_bars() -> Iterator[Progress]:
    """One bar per stage, shown on a terminal only."""
    if not sys.stderr.isatty():
        yield quiet
        return
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True)
    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
    )
    tasks: dict[str, progress.TaskID] = {}
    with progress.Progress(
        *columns, console=console, disable=not console.is_terminal, redirect_stdout=False
    ) as bars:

        def update(stage: str, done: int, total: int) -> None:
            if stage not in tasks:
                tasks[stage] = bars.add_task(stage)
            elif done == 0:
                bars.reset(tasks[stage])
            bars.update(tasks[stage], completed=done, total=total)

        yield update
