"""`turnkeep` with its fence taken out: a server that has lost a lease goes on regardless."""

from turnkeep_server.cli.main import main
from turnkeep_server.engine.job import Job
from turnkeep_server.engine.leases import Leases


async def _always_trusted(*_):
    pass


if __name__ == "__main__":
    assert callable(Leases.drop_if_lost) and callable(Job.wait_until_trusted)
    Leases.drop_if_lost = lambda *_: None
    Job.wait_until_trusted = _always_trusted
    main()
