"""`tailrace repair`."""

from pathlib import Path

import click

from ...segments.errors import DiskFullError
from .manners import confirm, tell, yes_option
from .stores import all_is_well, data_dir_option, surveyed


@click.command()
@data_dir_option
@yes_option
def repair(data_dir: Path, yes: bool) -> None:
    """Give up what is damaged in a data folder, and keep the rest.

    The broker must be stopped. This first lists what would be given up. The damaged files are kept aside, and no
    offset is used again.
    """
    with surveyed(data_dir, read_only=False) as plans:
        needed = {path: plan.repair for path, plan in plans.items() if plan.repair.is_needed}
        if not needed:
            click.echo(all_is_well(data_dir, plans))
            return
        confirm(f"Repair {data_dir}, giving up what is listed above", yes)
        for path, store in needed.items():
            try:
                store.apply()
            except DiskFullError as error:
                error.add_note("A repair needs room for two copies of each damaged file. Make room and run it again.")
                raise
            aside = path / store.aside_folder
            tell(f"Repaired {path}." + (f" The damaged files are kept in {aside}." if aside.exists() else ""))
