"""A stored agent, or one of its versions, as the AGENT of an HTTP protocol."""


async def test_a_stored_agent_is_put_listed_and_pinned_over_http(web, http, model):
    for prompt in ("one", "two"):
        body = {"agentId": "help", "config": {"systemPrompt": prompt}}
        put = await http.post(f"{web.url}/turnkeep.v1.AgentService/PutAgent", json=body)
        assert put.status == 200
    assert (await web.api.ListAgents()).agents[0].model == "openai:scripted"
    models = await (await http.get(f"{web.url}/v1/models")).json()
    assert [each["id"] for each in models["data"]] == ["default", "help"]
    for agent, prompt in {"help": "two", "help@1": "one"}.items():
        answer = await http.post(f"{web.url}/v1/responses", json={"model": agent, "input": "hi"})
        assert (answer.status, model.requests[-1].system) == (200, prompt)
        card = await http.get(f"{web.url}/a2a/{agent}/.well-known/agent-card.json")
        assert (await card.json())["name"] == agent
