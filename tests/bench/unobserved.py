"""`turnkeep`, with its hook for commits taken out: the baseline for the cost of idle telemetry."""

from turnkeep_server.cli.main import main
from turnkeep_server.telemetry.logs import configure_logging

if __name__ == "__main__":
    configure_logging()
    from turnkeep_server.engine.observing import Observer

    Observer.committed = lambda *_: None
    main()
