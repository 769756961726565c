"""`turnkeep`, with commits that leave nothing in the outbox: the baseline for the feed's cost."""

from turnkeep_server.cli.main import main
from turnkeep_server.telemetry.logs import configure_logging

if __name__ == "__main__":
    configure_logging()
    from turnkeep_server.app import parts

    parts.outgoing = lambda *_: None
    main()
