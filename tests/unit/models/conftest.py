import pytest

from tests.support.scripted import FORMATS, ScriptedModel
from tests.unit.models.rig import Rig


@pytest.fixture
async def scripted():
    async with ScriptedModel() as server:
        yield server
    assert server.violations == []


@pytest.fixture
async def rig(scripted):
    rig = Rig(scripted)
    yield rig
    for catalog in rig.catalogs:
        await catalog.close()


@pytest.fixture(params=FORMATS)
def hosted(request):
    """A model's name, once for each wire format."""
    return f"{request.param}:some-model"
