import contextlib
import functools
import os

import pytest

from tests.clients.languages.programs import LANGUAGES, built, in_group, running


@pytest.fixture(scope="session")
def builds(tmp_path_factory):
    """A folder outside the checkout, which all of a run's test processes share."""
    base = tmp_path_factory.getbasetemp()
    return base.parent if "PYTEST_XDIST_WORKER" in os.environ else base


@pytest.fixture(params=[in_group(each) for each in LANGUAGES])
def language(request):
    return request.param


@pytest.fixture
async def launch(builds):
    async with contextlib.AsyncExitStack() as stack:

        def launch(language, *arguments, **environ):
            command = built(language, builds).scenario
            return stack.enter_async_context(running(command, *arguments, **environ))

        yield launch


@pytest.fixture
def start(launch, builds, language):
    """Starts the scenario program: `await start(address, scenario, argument)`."""
    built(language, builds)  # Now, since building blocks the loop that servers run on.
    return functools.partial(launch, language)
