from tests.support.calls import refused, tool
from tests.support.scripted import Say, Use
from turnkeep import v1


async def keys(api, **filters):
    return [session.session_key for session in (await api.ListSessions(**filters)).sessions]


async def test_every_filter_narrows_the_list_which_is_newest_first(api, model):
    await api.CreateSession(session_key="idle", labels={"team": "a", "tier": "x\0'%"})
    await api.run(session_key="done", labels={"team": "a"})
    model.script(Say(calls=[Use("add"), Use("pay")]))
    config = {"client_tools": [tool("add"), tool("pay")], "require_approval": ["pay"]}
    waiting = await api.run(session_key="gated", labels={"team": "b"}, config=config)
    gated = await api.status(waiting.session_id)

    assert await keys(api) == ["gated", "done", "idle"]
    assert (await api.ListSessions(page_size=1)).sessions == [gated]
    assert await keys(api, states=[v1.AGENT_STATE_IDLE, gated.state]) == ["gated", "idle"]
    assert await keys(api, labels={"team": "a"}) == ["done", "idle"]
    assert await keys(api, labels={"team": "a", "tier": "x\0'%"}) == ["idle"]
    assert await keys(api, labels={"tier": "x"}) == []
    assert await keys(api, has_pending_approvals=True) == ["gated"]
    assert await keys(api, state_before=gated.state_time) == ["done", "idle"]
    assert await keys(api, labels={"team": "a"}, states=[v1.AGENT_STATE_COMPLETED]) == ["done"]
    assert await keys(api, labels={"team": "a"}, has_pending_approvals=True) == []

    await api.Stop(session_id=gated.session_id)
    assert await keys(api, has_pending_approvals=True) == []
    assert await keys(api, states=[v1.AGENT_STATE_STOPPED]) == ["gated"]


async def test_pages_stay_stable_while_sessions_come_change_and_go(api):
    for key in "abcdef":
        await api.CreateSession(session_key=key)
    pages, token = [], ""
    while token or not pages:
        page = await api.ListSessions(page_size=2, page_token=token)
        pages.append("".join(session.session_key for session in page.sessions))
        token = page.next_page_token
        await api.ReleaseSession(session_id=page.sessions[-1].session_id)
        await api.CreateSession(session_key="new" * len(pages))
        await api.run(session_key="a")
    assert pages == ["fe", "dc", "ba"]


async def test_a_forged_page_token_or_a_bad_filter_is_refused(api):
    for _ in range(2):
        await api.CreateSession()
    token = (await api.ListSessions(page_size=1)).next_page_token
    for forged in ("nonsense", "\0", "f" * 500, token[:-1], "1" + token[1:], token + " "):
        with refused("INVALID_ARGUMENT", "INVALID_PAGE_TOKEN", "page_token"):
            await api.ListSessions(page_token=forged)
    with refused("INVALID_ARGUMENT", "INVALID_PAGE_TOKEN"):
        await api.ListSessions(page_token=token, labels={"other": "filter"})
    for fields, field in [
        ({"page_size": -1}, "page_size"),
        ({"states": [99]}, "states[0]"),
        ({"labels": {"\0": ""}}, "labels"),
        ({"state_before": {"seconds": 2**62}}, "state_before"),
    ]:
        with refused("INVALID_ARGUMENT", "INVALID_FIELD", field):
            await api.ListSessions(**fields)
