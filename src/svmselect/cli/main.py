"""The `svmselect` command."""

import gc
import os
import signal
import sys
from typing import Any

import click

from svmselect import __version__
from svmselect.cli import commands, query, stored_results
from svmselect.errors import InputError

INPUT_ERROR_STATUS = 2
INTERRUPTED_STATUS = 130


@click.group(
    commands=[
        commands.demo,
        commands.search,
        commands.select,
        query.query,
        stored_results.predict,
        stored_results.report,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__)
def svmselect() -> None:
    """Find which measurements predict a class, a number or a time to an event. Try: svmselect demo"""


def _handle_interrupt(*_: Any) -> None:
    # Finished work is already in the journal, so there is no need to wait for the threads.
    os.write(2, b"\nStopped. Run the same command again to resume.\n")
    os._exit(INTERRUPTED_STATUS)


def run_command(arguments: list[str]) -> int:
    """Run a command line, and return its exit status."""
    try:
        return svmselect.main(arguments, "svmselect", standalone_mode=False, obj=list(arguments)) or 0
    except click.exceptions.NoArgsIsHelpError as error:
        click.echo(error.format_message())
        return 0
    except click.ClickException as error:
        message = error.format_message()
    except InputError as error:
        message = str(error)
    except MemoryError:
        message = "There is not enough memory. Use fewer --jobs, rows or features. Finished work is kept."
    except OSError as error:
        destination = error.filename or "the results"
        message = f"Cannot write {destination}: {error.strerror or error}. Finished work is kept."
    click.echo(f"Error: {message}", err=True)
    return INPUT_ERROR_STATUS


def main() -> None:
    signal.signal(signal.SIGINT, _handle_interrupt)
    sys.stderr.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    # A buffer retries a short write, where an unbuffered stream (PYTHONUNBUFFERED) would lose the rest.
    encoding = sys.stdout.encoding if sys.stdout.isatty() else "utf-8"
    sys.stdout = open(sys.stdout.fileno(), "w", encoding=encoding, errors="backslashreplace", closefd=False)  # noqa: SIM115
    # Collections during the imports, and at exit, find little and take a fifth of a small run.
    gc.set_threshold(100_000)
    status = run_command(sys.argv[1:])
    gc.freeze()
    if status == INPUT_ERROR_STATUS:  # Flushing again at exit would report the same failed write.
        os._exit(status)
    sys.exit(status)
