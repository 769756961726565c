"""The console's main jobs, in Chromium, against a real server."""

import gzip
import io
import json
import shlex

import pytest
from PIL import Image

from tests.support import tenants, webhooks
from tests.support.calls import of_kind, tool
from tests.support.clis import make_repository
from tests.support.fake_backend import ENVIRON, section
from tests.support.otlp import Collector
from tests.support.plans import Follower, ask, calling, plan, use
from tests.support.scripted import Fail, Gate, Say
from tests.support.servers import MODEL
from turnkeep import v1
from turnkeep_server.api.http.console import routes

pytestmark = pytest.mark.xdist_group("console")

GATED = {"client_tools": [tool("refund")], "require_approval": ["refund"]}
HOSTILE = "**bold** <img src=x onerror=alert(1)> ![leak](https://a.invalid/x) [go](javascript:go())"
SAY = "await type('Message', text); await page.keyboard.press('Enter');"


async def test_the_files_are_small_and_locked_down(browser, web, http, monkeypatch, tmp_path):
    page = await http.get(web.url)
    assert "default-src 'none'" in page.headers["content-security-policy"]
    assert "frame-ancestors 'none'" in page.headers["content-security-policy"]
    assert sum(len(gzip.compress(path.read_bytes())) for path in routes.BUILT.iterdir()) < 300_000
    for path in "routes.py", "..%2Froutes.py", "built", "":
        assert (await http.get(f"{web.url}/console/{path}")).status == 404

    monkeypatch.setattr(routes, "BUILT", tmp_path / "absent")
    assert "To get the console, install Node" in await (await http.get(web.url)).text()


async def test_a_newcomer_chats_in_the_playground_through_a_crash(do, spawn, model, tmp_path):
    server = await spawn(flags=["--http", "127.0.0.1:0"])
    Image.new("RGB", (8, 8)).save(picture := io.BytesIO(), "PNG")
    (tmp_path / "dot.png").write_bytes(picture.getvalue())
    model.script(calling("stock", item="kettle"), Say("Lost draft", Gate()), Say(HOSTILE))
    await do(
        f"""await page.goto(url); await see('Talk to an agent'); await audit();
        await page.getByText('A client tool').click(); await type('Tool name', 'stock');
        await page.setInputFiles('[type=file]', file); {SAY}
        await page.getByAltText('dot.png').waitFor();
        await type('Result', 'three'); await press('Send result'); await see('Lost draft');
        await page.reload(); await see('Lost draft');""",
        url=server.url,
        file=str(tmp_path / "dot.png"),
        text="Any kettles? It's urgent.",
    )
    assert model.requests[-1].messages[-1].text == "three"

    await server.kill()
    await do("await see('Offline')")
    await server.start()
    shown, markup, code = await do(
        """await see('Fork from here'); await page.getByText('Offline').waitFor({state: 'hidden'});
        const shown = await page.innerText('.conversation');
        const markup = await page.locator('.markdown p *')
            .evaluateAll((all) => all.map((each) => each.outerHTML));
        await press('Request'); await see('Exactly what'); await press('Close');
        await press('Copy as code');
        return [shown, markup, await page.innerText('dialog pre')];"""
    )
    assert [shown.count(each) for each in ("Any kettles?", "Lost draft", "onerror")] == [1, 0, 1]
    assert [each.split(">")[0].split()[0] for each in markup] == ["<strong", "<a"]
    assert "[image: leak]" in markup[1]
    assert json.loads(shlex.split(code)[-1]) == {
        "task": "Any kettles? It's urgent.",
        "config": {"client_tools": [{"name": "stock"}]},
    }


async def test_sessions_are_found_and_controlled(do, serve_http, model):
    model.respond = follower = Follower()
    toml = '[telemetry]\ntrace_url = "https://traces.invalid/{trace_id}"\n[agents.helper]\n'
    async with Collector() as collector:
        server = await serve_http(toml, environ=collector.environ())
        api = server.api
        first = await api.run(
            plan(ask("helper", "about otters")),
            config={"tools": ["agent:helper"]},
            session_key="first",
            user_id="ana",
            labels={"team": "a=b"},
        )
        traced = (await api.status(first.session_id)).trace_id
        await api.run("later", session_id=first.session_id)
        await do("await page.goto(url); await rows(1)", url=server.url)
        held = await api.Start(task="hold on", session_key="second")
        link = await do(
            """await rows(2); await audit();
            const filters = {Search: 'later', User: 'ana', Label: 'team=a=b'};
            for (const [label, text] of Object.entries(filters)) {
                await type(label, text); await rows(1); await see('first');
                await follow('Clear filters'); await rows(2);
            }
            await type('From', '2999-01-01T00:00'); await see('No session passes');
            await follow('Clear filters'); await choose('State', 'completed');
            await page.reload(); await rows(1);
            await page.keyboard.press('j'); await page.keyboard.press('Enter');
            await see('echo: later'); await see('model call 2'); await audit();
            const link = await page.locator('.reply a').first().getAttribute('href');
            await follow('Open the subagent'); await see('Called by');
            await page.keyboard.type('gs'); await follow('second'); await see('held');
            await type('Message', 'and then'); await press('Steer'); await see('steering');
            await press('Pause'); await see('It will pause');
            return link;"""
        )
        assert link == f"https://traces.invalid/{traced}"
        model.script(Say("Resumed", Gate()), Fail(401), Say("Mended"))
        follower.gates["on"].open()
        await do(
            """await see('Paused.'); await press('Resume'); await see('Resumed');
            await press('Interrupt'); await agree('Interrupt'); await press('Retry');
            await see('Give the server a working key'); await press('Retry'); await see('Mended');
            await press('Fork'); await see('Fork of');
            await press('Release'); await agree('Cancel');
            await press('Release'); await agree('Release'); await rows(2);"""
        )
        assert (await api.status(held.session_id)).state == v1.AGENT_STATE_COMPLETED


async def test_approvals_follow_scopes_and_yield_to_an_earlier_decision(do, serve_http, model):
    model.respond = Follower()
    server = await serve_http(tenants.TOML, environ=tenants.ENVIRON)
    api = tenants.tenant(server, "acme")
    task = plan(use("refund", cents=2**60 + 1))
    waiting = {key: await api.run(task, config=GATED, session_key=key) for key in "abcd"}
    token = tenants.ENVIRON["T_acme_approve"]
    card = """const click = (key, name) => page.getByRole('article', {name: `refund in ${key}`})
        .getByRole('button', {name, exact: true}).click();"""
    offered, kept = await do(
        card
        + """await page.goto(`${url}/#/approvals`);
        await type('Token', 'wrong'); await press('Sign in'); await see('refused'); await audit();
        await type('Token', reader); await press('Sign in'); await see('Deciding needs a token');
        const offered = await page.locator('main button, nav a[href*=playground]').count();
        await press('Sign out'); await type('Token', token); await press('Sign in');
        await see('"cents": 1152921504606846977'); await page.reload();
        await click('a', 'Allow'); await see('Allowed by acme-approve');
        await click('b', 'Edit'); await type('Arguments', '{"cents": 5}');
        await press('Allow as edited'); await see('Edited and allowed');
        await click('c', 'Deny'); await type('Reason, which the model is told', 'too much');
        await press('Deny the call'); await see('Denied by acme-approve: too much');
        await page.emulateMedia({colorScheme: 'dark'}); await audit();
        await page.emulateMedia({colorScheme: 'light'});
        let hold; const held = new Promise((resolve) => { hold = resolve; });
        await page.route('**/ConfirmToolCall', hold, {times: 1});
        await click('d', 'Allow'); page.held = await held;
        const lasting = 'JSON.stringify([localStorage, document.cookie, location])';
        return [offered, await page.evaluate(lasting)];""",
        url=server.url,
        token=token,
        reader=tenants.ENVIRON["T_acme_read"],
    )
    assert (offered, token in kept) == (0, False)
    last = waiting["d"]
    await api.ConfirmToolCall(
        session_id=last.session_id, tool_call_id=last.pending_approvals[0].id, allow=False
    )
    await do(
        """await see('Denied by acme-all'); await page.held.continue();
        await see('your decision was not used'); await see('Nothing waits');"""
    )
    (edited,) = of_kind(await api.log(waiting["b"].session_id), "approval_decided")
    assert json.loads(edited.call.arguments_json) == {"cents": 5}


async def test_an_agent_is_edited_compared_replayed_and_rolled_back(do, web, model):
    await web.api.PutAgent(agent_id="clerk", config={"system_prompt": "Be long."})
    model.script(Say("A long answer"), Say("Short"))
    await web.api.run(config={"agent_id": "clerk"})
    await do(
        """await page.goto(`${url}/#/agents`); await follow('clerk');
        await type('System prompt', 'Be brief.'); await press('Save as a new version');
        await see('Version 2 is now current'); await follow('replay'); await press('Replay');
        await see('Short'); await page.reload(); await see('A long answer'); await see('Short');
        await follow('versions'); await see('-Be long.'); await see('+Be brief.'); await audit();
        await press('Roll back'); await agree('Roll back'); await see('Make current');""",
        url=web.url,
    )
    assert (await web.api.ListAgentVersions(agent_id="clerk")).current_version == 1
    (replay,) = (await web.api.ListSessions(replays=True)).sessions
    assert replay.config.system_prompt == "Be brief."


async def test_operations(do, serve_http, model, tmp_path):
    make_repository(tmp_path / "shop", {"old.txt": "old"})
    async with webhooks.Receiver() as receiver:
        receiver.answers["hook"] = 500
        toml = receiver.toml(more='retry_for = "1s"\nevents = ["turn_finished"]')
        toml += '[workspaces.shop]\ngit = "./shop"\n' + section()
        server = await serve_http(toml, environ=webhooks.ENVIRON | ENVIRON)
        api = server.api
        model.script(calling("memory", action="save", text="Likes tea"), Say("Noted"), Fail(401))
        await api.run(config={"tools": ["memory"]}, user_id="ana")
        await api.run(user_id="ana")
        coded = await api.run(
            "open('new.txt', 'w').write('a new line')",
            config={"backend": "fake", "workspace": {"name": "shop"}},
        )
        await api.PutSchedule(
            schedule={"schedule_id": "yearly", "cron": "@yearly", "request": {"task": "Report"}}
        )
        by_user, by_model = await do(
            """await page.goto(`${url}/#/sessions/${coded}`);
            await page.getByText('Changed files: 1').click(); await see('+a new line');
            await page.keyboard.type('go');
            const row = (name) => page.getByRole('row', {name}).getByRole('cell').allInnerTexts();
            await choose('By', 'user'); await see('ana'); const byUser = await row('ana');
            await audit();
            await choose('By', 'model'); await see(model); const byModel = await row(model);
            await follow('schedules'); await press('Pause'); await see('paused');
            await follow('users'); await type("End user's id", 'ana'); await see('Likes tea');
            await press('Erase user'); await agree('Erase user'); await see('No memories');
            await follow('webhooks'); await see('500'); await press('Retry');
            await see('Sending again');
            return [byUser, byModel];""",
            url=server.url,
            coded=coded.session_id,
            model=MODEL,
        )
        assert by_user[1:4] == by_model[1:4] == ["2", "1", "30"]
        assert (await api.ListSchedules()).schedules[0].paused
        assert not (await api.ListSessions(user_id="ana")).sessions


async def test_long_lists_are_paged_and_only_partly_drawn(do, web):
    messages = [{"role": 1 + n % 2, "text": f"Message {n}."} for n in range(10_000)]
    await web.api.CreateSession(session_key="the long one", messages=messages)
    for _ in range(220):
        await web.api.CreateSession()
    rows, entries = await do(
        """await page.goto(url); await page.locator('[data-row]').first().waitFor();
        const scroll = (to, text) => page.evaluate(([to, text]) => new Promise((done) => {
            const step = () => {
                const list = document.querySelector('.list, .conversation');
                if (list.textContent.includes(text)) return done();
                list.scrollTop = to;
                requestAnimationFrame(step);
            };
            step();
        }), [to, text]);
        await scroll(1e7, 'the long one');
        const drawn = await page.locator('[data-row]').count();
        await follow('the long one'); await see('Message 9999.');
        for (let count = 0; count < 10; count++) {
            await press('Load earlier events');
        }
        await page.locator('.earlier').waitFor({state: 'detached'});
        await see('Message 9999.'); await scroll(0, 'Message 0.');
        return [drawn, await page.locator('.entry').count()];""",
        url=web.url,
    )
    assert rows < 60
    assert entries < 100
