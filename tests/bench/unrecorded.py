"""`turnkeep`, with no usage ledger and no index for searches: the baseline for their cost."""

from turnkeep_server.cli.main import main
from turnkeep_server.telemetry.logs import configure_logging

if __name__ == "__main__":
    configure_logging()
    from turnkeep_server.core.rules.summaries import usage
    from turnkeep_server.sessions.search import Indexer

    usage.entries_for = lambda *_: ()
    Indexer.committed = lambda *_: None
    main()
