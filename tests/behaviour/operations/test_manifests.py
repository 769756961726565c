"""What can be checked of deploy/ without a cluster."""

import re
import textwrap

from tests.support.outside import ROOT
from turnkeep_server.base.limits import DRAIN_SECONDS
from turnkeep_server.config.load import load_config
from turnkeep_server.config.schema import McpConfig

MANIFEST = (ROOT / "deploy/kubernetes.yaml").read_text()


def test_the_manifests_configuration_loads_and_agrees_with_its_pods(tmp_path):
    path = tmp_path / "turnkeep.toml"
    path.write_text(textwrap.dedent(re.search(r"toml: \|\n(.*?)\n---", MANIFEST, re.DOTALL)[1]))
    server = load_config({"DATABASE_URL": "postgresql://app@127.0.0.1/app"}, path).server
    probed = set(re.findall(r"grpc: \{ port: (\d+)", MANIFEST))
    assert probed == {server.health_listen.rpartition(":")[2]}
    assert server.drain is None  # Writing it would cut tools that are not idempotent.
    longest = DRAIN_SECONDS + McpConfig().timeout
    assert int(re.search(r"GracePeriodSeconds: (\d+)", MANIFEST)[1]) >= longest + 10


def test_the_image_is_built_from_files_that_exist():
    copies = re.findall(
        r"^COPY (?!--from)(.*) \S+$", (ROOT / "deploy/Dockerfile").read_text(), re.M
    )
    sources = " ".join(copies).split()
    assert "pyproject.toml" in sources
    assert [name for name in sources if not (ROOT / name).exists()] == []
