"""`tailrace verify`."""

from pathlib import Path

import click

from .stores import all_is_well, data_dir_option, surveyed


@click.command()
@data_dir_option
def verify(data_dir: Path) -> None:
    """Read every checksum in a data folder, and change nothing.

    The broker must be stopped. The status is 1 if anything is damaged.
    """
    with surveyed(data_dir, read_only=True) as plans:
        if any(plan.repair.is_needed for plan in plans.values()):
            raise click.ClickException(
                f"{data_dir} is damaged. Check the disk, then restore a backup or run `tailrace repair`."
            )
        click.echo(all_is_well(data_dir, plans))
