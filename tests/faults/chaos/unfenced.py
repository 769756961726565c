"""`turnkeep` with its fence taken out: a server that has lost a lease goes on regardless."""

from turnkeep_server.cli.main import main
from turnkeep_server.engine.job import Job
from turnkeep_server.engine.leases import Leases


async def _always_trusted(*_):
    pass


if __name__ == "__main__":
    follow_head = Leases.follow_head
    assert callable(Job.wait_until_trusted)
    Leases.follow_head = lambda leases, live: live.lease is None and follow_head(leases, live)
    Job.wait_until_trusted = _always_trusted
    main()
