"""Where the console could do harm: deleting, other owners, old tokens, users' files and text."""

import ast
import json
import shlex

import pytest

from tests.support import issuer
from tests.support.plans import calling
from tests.support.scripted import Fail, Say
from tests.support.tenants import bearing

pytestmark = pytest.mark.xdist_group("console")

PAGE = "<svg xmlns='http://www.w3.org/2000/svg' onload='alert(1)'/>"
AWKWARD = '\'""" `id` $(id) ${x} {y} \\N \u2028 \U0001f600\n</script>'
YEARLY = {"schedule_id": "yearly", "cron": "@yearly", "request": {"task": "Report"}}


async def test_agents_are_made_and_deleted_and_no_edit_is_lost_unasked(do, web):
    async def stored():
        return [each.config for each in (await api.ListAgentVersions(agent_id="clerk")).versions]

    api = web.api
    await api.PutAgent(agent_id="taken", config={"system_prompt": "Mine."})
    await do(
        """await page.goto(`${url}/#/agents`); await press('New agent');
        await type('Name', 'taken'); await press('Create'); await see('already an agent');
        await type('Name', 'clerk'); await press('Create');
        await type('System prompt', 'Ours.');""",
        url=web.url,
    )
    await api.PutAgent(agent_id="clerk", config={"system_prompt": "Theirs."})
    await do(
        """await press('Save as a new version'); await see('Version 2 became current');
        await agree('Cancel'); await press('Save as a new version');
        await agree('Save mine anyway'); await see('Version 3 is now current');"""
    )
    assert [each.system_prompt for each in await stored()] == ["Ours.", "Theirs.", ""]

    await api.DeleteAgent(agent_id="clerk")
    await do(
        """await type('Description', 'Again'); await press('Save as a new version');
        await see('was deleted while'); await agree('Save mine anyway');
        await page.locator('form[aria-busy=false]').waitFor();"""
    )
    assert [each.system_prompt for each in await stored()] == ["Ours."]

    first = await api.run("first", config={"agent_id": "clerk"}, session_key="clerked")
    await api.run("second", session_id=first.session_id)
    await api.run("other")
    await do(
        """await page.keyboard.type('gs'); await rows(2); await choose('Agent', 'clerk');
        await rows(1); await follow('clerked'); await see('echo: first'); await see('echo: second');
        await follow('Replay'); await press('Replay');
        await page.getByText('echo: first').nth(1).waitFor();
        await press('Delete'); await agree('Delete'); await see('New agent');"""
    )
    assert [each.agent_id for each in (await api.ListAgents()).agents if each.is_stored] == [
        "taken"
    ]


async def test_an_admin_changes_only_what_it_names_and_an_old_token_is_replaced(
    do, serve_http, model
):
    async with issuer.Issuer() as provider:
        server = await serve_http('[auth]\nallow = ["tool:memory"]\n' + provider.toml())
        admin = {"tenant": "ops", "scope": "run turnkeep:admin"}
        ours, theirs = (bearing(server, issuer.token(tenant=each)) for each in ("ops", "acme"))
        for api, text in (ours, "Likes tea"), (ours, "Likes jam"), (theirs, "Likes figs"):
            model.script(calling("memory", action="save", text=text), Say("Noted"))
            last = await api.run(config={"tools": ["memory"]}, user_id="ana")
            await api.PutSchedule(schedule=YEARLY)
        offered, links = await do(
            """await page.goto(`${url}/#/sessions/${foreign}`);
            await type('Token', token); await press('Sign in'); await see('Noted');
            const offered = await page.locator('main button').allInnerTexts();
            const links = await page.locator('.facts a').count();
            await page.goto(`${url}/#/operations/users?user=ana`); await see('only the end users');
            const within = (text, name) => page.locator('.card', {hasText: text})
                .getByRole('button', {name}).click();
            await within('Likes tea', 'Delete'); await agree('Delete');
            await page.getByText('Likes tea').first().waitFor({state: 'detached'});
            await follow('schedules'); await within('acme', 'Delete'); await see('of acme?');
            await agree('Delete');
            await page.getByText('acme').first().waitFor({state: 'detached'});
            await press('Run now'); await agree('Run now'); await see('echo: Report');

            await page.route('**/turnkeep.v1.*/*', (route) => route.continue(
                {headers: {...route.request().headers(), authorization: `Bearer ${expired}`}}));
            await page.evaluate("location.hash = '#/operations/schedules'");
            await see('Sign in to'); await see('expired'); await page.unrouteAll();
            if (await page.evaluate('sessionStorage.length')) throw new Error('A token is kept.');
            await type('Token', token); await press('Sign in'); await see('So far');
            return [offered, links];""",
            url=server.url,
            foreign=last.session_id,
            token=issuer.token(**admin),
            expired=issuer.token(**admin, exp=1),
        )
        assert (set(offered), links) == ({"Request"}, 0)
        for api, memory, schedules in (ours, "Likes jam", 1), (theirs, "Likes figs", 0):
            kept = (await api.ListMemories(user_id="ana")).memories
            assert [each.text for each in kept] == [memory]
            assert len((await api.ListSchedules()).schedules) == schedules


async def test_files_and_text_stay_what_they_are_on_one_stream(do, web, model, tmp_path):
    (tmp_path / "page.svg").write_text(PAGE)
    model.script(
        Say("Seen", reasoning="I ponder."),
        Say("word " * 60_000 + "The end."),
        Fail(429, retry_after=99),
    )
    code, saved, kinds, streams, theme = await do(
        """await page.goto(`${url}/#/playground`); await page.evaluate(() => {
            const [made, fetched] = [URL.createObjectURL, fetch];
            Object.assign(window, {kinds: [], streams: []});
            URL.createObjectURL = (blob) => { kinds.push(blob.type); return made(blob); };
            window.fetch = (url, options) => {
                if (/Watch/.test(url)) streams.push(options.signal);
                return fetched(url, options);
            };
        });
        await type('End user', 'a"b'); await page.setInputFiles('[type=file]', file);
        await type('Message', text); await press('Send'); await see('Fork from here');
        const enter = (text) => page.getByText(text, {exact: true}).press('Enter');
        await enter('Reasoning'); await see('I ponder.');
        const download = page.waitForEvent('download'); await enter('Download page.svg');
        await (await download).saveAs(`${file}.saved`);
        await press('Copy as code'); const code = {};
        const signs = {curl: 'curl ', Python: 'from turnkeep', TypeScript: 'new Client'};
        for (const [name, sign] of Object.entries(signs)) {
            await choose('Language', name);
            code[name] = await page.locator('dialog pre', {hasText: sign}).textContent();
        }
        await press('Close'); await type('Message', 'more'); await press('Send');
        await see('The end.');

        const open = (n) => page.waitForFunction(
            (n) => streams.filter((each) => !each.aborted).length === n, n);
        await open(1); await follow('Sessions'); await rows(1); await open(1);
        await page.locator('a.session-row', {hasText: 'completed'}).click();
        await enter('Show all of it'); await see('The end.');
        await type('Message', 'again'); await press('Send');
        await see('The provider is throttling'); await open(1);
        await page.evaluate(() => {
            Object.defineProperty(document, 'hidden', {value: true});
            document.dispatchEvent(new Event('visibilitychange'));
        });
        await open(0);
        const [kinds, streams] = await page.evaluate('[kinds, streams.length]');
        await press('Theme: auto'); await press('Theme: light'); await page.reload();
        await see('Theme: dark');
        const theme = await page.evaluate('getComputedStyle(document.body).colorScheme');
        await press('Theme: dark');
        return [code, (await download).suggestedFilename(), kinds, streams, theme];""",
        url=web.url,
        file=str(tmp_path / "page.svg"),
        text=AWKWARD,
    )
    assert (saved, kinds, theme) == ("page.svg", ["application/octet-stream"], "dark")
    assert (tmp_path / "page.svg.saved").read_text() == PAGE
    assert streams >= 2

    assert json.loads(shlex.split(code["curl"])[-1])["task"] == AWKWARD
    run = ast.parse(code["Python"]).body[-1].body[0].value
    assert [ast.literal_eval(each) for each in (*run.args, run.keywords[0].value)] == [
        AWKWARD,
        'a"b',
    ]
    request = code["TypeScript"].partition('"run", ')[2].rpartition(");\nconsole")[0]
    assert json.loads(request) == {"task": AWKWARD, "config": {}, "userId": 'a"b'}
