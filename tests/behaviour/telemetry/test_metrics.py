import re
import subprocess

import aiohttp
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support import webhooks
from tests.support.calls import tool
from tests.support.outside import ROOT, TOOLS, missing
from tests.support.plans import plan, use
from tests.support.probes import eventually
from tests.support.schedules import HOUR, fire, put
from tests.support.scripted import Fail, Gate, Say
from turnkeep import v1
from turnkeep_server.telemetry import metrics

LISTEN = '[telemetry]\nmetrics_listen = "127.0.0.1:0"\n'
STANDARD = {
    "OTEL_METRICS_EXPORTER": "prometheus",
    "OTEL_EXPORTER_PROMETHEUS_HOST": "127.0.0.1",
    "OTEL_EXPORTER_PROMETHEUS_PORT": "0",
}


async def scrape(server_log):
    (address,) = [each["address"] for each in server_log if each["event"] == "serving metrics"]
    async with aiohttp.request("GET", f"http://{address}/metrics") as response:
        families = text_string_to_metric_families(await response.text())
    return [sample for family in families for sample in family.samples]


def total(samples, name, **labels):
    return sum(s.value for s in samples if s.name == name and labels.items() <= s.labels.items())


@pytest.fixture
async def receiver():
    async with webhooks.Receiver() as started:
        yield started


async def test_a_scrape_shows_turns_tokens_cost_and_errors(receiver, serve, model, server_log):
    provider = (
        '[providers.openai]\nfirst_backoff = "1ms"\nprices.scripted = {input = 2, output = 10}'
    )
    receiver.answers = {"gone": 410, "down": 503}
    ends = 'events = ["turn_finished"]'
    hooks = "".join(receiver.toml(name, ends) for name in ("up", "gone", "down"))
    api = (await serve(LISTEN + hooks + provider, environ=webhooks.ENVIRON)).api
    model.script(Fail(503), Say("hello", usage=(1000, 100, 0, 0)), Fail(401))
    await api.run()
    await api.run()
    config = v1.AgentConfig(client_tools=[tool()])
    waiting = (await api.Start(task=plan(use("add")), config=config)).session_id
    await api.wait(waiting)
    for _ in range(2):
        await api.SendMessage(session_id=waiting, message="later")
    await api.Start(task="hold on")
    await model.respond.gates["on"].reached()

    async def has_measured_lag():
        return total(await scrape(server_log), "turnkeep_event_loop_lag_seconds_count")

    async def has_settled_webhooks():
        return total(await scrape(server_log), "turnkeep_webhook_pending") == 2

    await eventually(has_measured_lag)
    await eventually(has_settled_webhooks)
    now = await scrape(server_log)
    assert total(now, "turnkeep_turns_total", turnkeep_outcome="completed") == 1
    assert total(now, "turnkeep_turns_total", error_type="PROVIDER_AUTHENTICATION") == 1
    gauges = [total(now, f"turnkeep_turns_{each}") for each in ("running", "queued", "waiting")]
    assert gauges == [1, 2, 1]
    assert total(now, "gen_ai_client_operation_time_to_first_chunk_seconds_count") == 1
    assert total(now, "gen_ai_client_token_usage_sum", gen_ai_token_type="input") == 1010
    assert total(now, "turnkeep_cost_usd_total") == pytest.approx(0.00307)
    assert total(now, "turnkeep_provider_errors_total", gen_ai_provider_name="openai") == 2
    assert total(now, "turnkeep_commit_duration_seconds_count") >= 9
    run = {"rpc_method": "turnkeep.v1.AgentRuntimeService/Run", "rpc_response_status_code": "OK"}
    assert total(now, "rpc_server_call_duration_seconds_count", **run) == 2
    for name, outcome in (("up", "delivered"), ("gone", "failed")):
        labels = {"turnkeep_webhook": name, "turnkeep_outcome": outcome}
        assert total(now, "turnkeep_webhook_attempts_total", **labels) == 2
    assert total(now, "turnkeep_webhook_failed", turnkeep_webhook="gone") == 2
    assert total(now, "turnkeep_webhook_oldest_pending_seconds", turnkeep_webhook="down") > 0

    known = {name for sample in now for name in (sample.name, *sample.labels)}
    known |= {"turnkeep_processes", "turnkeep_process_restarts_total"}  # See test_processes.py.
    for manual in ("deploy/alerts.yml", "docs/guides/observability.md"):
        named = re.findall(r"\b(?:turnkeep|gen_ai|rpc)_\w+", (ROOT / manual).read_text())
        assert named
        assert [name for name in named if not {name, f"{name}_count"} & known] == []


async def test_a_scrape_counts_what_became_of_schedules_times(serve, model, server_log):
    server = await serve(LISTEN)
    api = server.api
    model.script(Say("held", Gate()))
    await put(api, request={"session_key": "k"})
    for _ in ("started", "skipped"):
        session_id = (await fire(server, api)).last_session_id
    await api.Stop(session_id=session_id)
    await fire(server, api)
    await put(api, catch_up=v1.CATCH_UP_NONE)
    await fire(server, api, ago=HOUR // 2)
    now = await scrape(server_log)
    counts = {
        each.labels["turnkeep_outcome"]: each.value
        for each in now
        if each.name == "turnkeep_schedule_times_total"
    }
    assert counts == {"started": 1, "skipped": 1, "refused": 1, "missed": 1, "fault": 0}


async def test_model_names_from_callers_make_few_labels(serve, model, server_log, monkeypatch):
    monkeypatch.setattr(metrics, "LEARNED_MODELS", 2)
    api = (await serve(environ=STANDARD)).api
    model.script(Fail(404))
    for name in ("misspelt", "a", "b", "c", "d", "scripted"):
        await api.run(config=v1.AgentConfig(model=f"openai:{name}"))
    labels = {sample.labels.get("gen_ai_request_model") for sample in await scrape(server_log)}
    assert labels == {None, "a", "b", "scripted", "_OTHER"}


def test_the_alert_rules_pass_their_tests():
    promtool = TOOLS / "prometheus/usr/bin/promtool"
    if not promtool.exists():
        missing("promtool is not installed; scripts/install-test-tools debian installs it")
    tests = ROOT / "tests/behaviour/telemetry/alerts_test.yml"
    rules = ROOT / "deploy/alerts.yml"
    for command in (["check", "rules", rules], ["test", "rules", tests]):
        done = subprocess.run([promtool, *command], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
    tested = set(re.findall(r'alertname="(\w+)"', tests.read_text()))
    assert tested == set(re.findall(r"alert: (\w+)", rules.read_text()))
