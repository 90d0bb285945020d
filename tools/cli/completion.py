"""`tailrace completion`."""

import click
from click.shell_completion import shell_complete


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the script that makes SHELL complete commands and options.

    \b
    bash, zsh:  eval "$(tailrace completion bash)"
    fish:       tailrace completion fish | source
    """
    shell_complete(context.find_root().command, {}, "tailrace", "_TAILRACE_COMPLETE", f"{shell}_source")
