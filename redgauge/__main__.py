"""Starts the `redgauge` command. It imports nothing slow until Ctrl-C is taken care of."""

import atexit
import gc
import signal
import sys

_INTERRUPTED = 128 + signal.SIGINT


def main(*command: str) -> None:
    """Run the process's command line. A top-level script names its subcommand."""
    # Records and modules live long and hold few cycles. At the default threshold, a fifth of the time went
    # into searching them, and as much again at the exit of a short command.
    gc.set_threshold(500_000)
    atexit.register(gc.freeze)
    handler = signal.getsignal(signal.SIGINT)
    if handler is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # there is nothing to save yet
    from redgauge.cli import main as cli

    try:
        signal.signal(signal.SIGINT, handler)
        cli.main([*command, *sys.argv[1:]])
    except BaseException as error:
        # A library that is interrupted while it is imported may raise an error of its own.
        cause: BaseException | None = error
        while cause is not None and not isinstance(cause, KeyboardInterrupt):
            cause = cause.__context__
        if cause is None or isinstance(error, SystemExit):
            raise
        sys.exit(_INTERRUPTED)


if __name__ == "__main__":
    main()
