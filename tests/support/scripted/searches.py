"""Replies that used the provider's own web search, in each format that has one."""

from tests.support.scripted.frames import frame
from tests.support.scripted.replies import Verbatim

URL, TITLE = "https://example.com/oslo", "Oslo today"
LEAD, CITED = "Voilà: ", "it snows ❄."
ANSWER = LEAD + CITED
SEARCH = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search"}
FOUND = {
    "type": "web_search_tool_result",
    "tool_use_id": "srvtoolu_1",
    "content": [{"type": "web_search_result", "url": URL, "encrypted_content": "c2VhbGVk"}],
}
CITATION = {"type": "web_search_result_location", "url": URL, "title": TITLE}
CITATION |= {"cited_text": "Snow.", "encrypted_index": "aW5kZXg="}
PLACE = {"url": URL, "title": TITLE, "start_index": len(LEAD), "end_index": len(ANSWER)}


def searching(wire_format):
    """The responses that make up one reply. Each counts 10 tokens in and 5 out."""
    return [Verbatim(b"".join(map(frame, events))) for events in _RESPONSES[wire_format]]


def _message(stop_reason, searches, *blocks):
    yield {"type": "message_start", "message": {"id": stop_reason, "usage": {"input_tokens": 10}}}
    for index, (block, *deltas) in enumerate(blocks):
        yield {"type": "content_block_start", "index": index, "content_block": block}
        for delta in deltas:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    usage = {"output_tokens": 5, "server_tool_use": {"web_search_requests": searches}}
    yield {"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": usage}
    yield {"type": "message_stop"}


_QUERY = [{"type": "input_json_delta", "partial_json": each} for each in ('{"query":', '"oslo"}')]
_CITED_BLOCK = [
    {"type": "text", "text": "", "citations": []},
    {"type": "citations_delta", "citation": CITATION},
    {"type": "text_delta", "text": CITED},
]
_ITEMS = [
    {"type": "web_search_call", "id": "ws_1", "action": {"type": "search", "query": "oslo"}},
    {"type": "web_search_call", "id": "ws_2", "action": {"type": "open_page", "url": URL}},
    {
        "type": "message",
        "content": [{"text": ANSWER, "annotations": [{"type": "url_citation", **PLACE}]}],
    },
]
_SEGMENT = {"startIndex": len(LEAD.encode()), "endIndex": len(ANSWER.encode()), "text": CITED}
_GROUNDED = {
    "content": {
        "parts": [{"toolCall": {"id": "1"}}, {"toolResponse": {"id": "1"}}, {"text": ANSWER}]
    },
    "finishReason": "STOP",
    "groundingMetadata": {
        "webSearchQueries": ["oslo"],
        "groundingChunks": [
            {"web": {"uri": URL, "title": TITLE}},
            {"web": {"uri": "javascript:a"}},
        ],
        "groundingSupports": [{"segment": _SEGMENT, "groundingChunkIndices": [0, 1]}],
    },
}
_ANNOTATED = {"content": ANSWER, "annotations": [{"type": "url_citation", "url_citation": PLACE}]}
_RESPONSES = {
    "anthropic": [
        [*_message("pause_turn", 0, [{**SEARCH, "input": {}}, *_QUERY])],
        [*_message("end_turn", 1, [FOUND], [{"type": "text", "text": LEAD}], _CITED_BLOCK)],
    ],
    "openai-responses": [
        [
            *({"type": "response.output_item.done", "item": item} for item in _ITEMS),
            {
                "type": "response.completed",
                "response": {"usage": {"input_tokens": 10, "output_tokens": 5}},
            },
        ]
    ],
    "gemini": [
        [
            {
                "candidates": [_GROUNDED],
                "usageMetadata": {"promptTokenCount": 10, "candidatesTokenCount": 5},
            }
        ]
    ],
    "openai": [
        [
            {"choices": [{"delta": _ANNOTATED, "finish_reason": "stop"}]},
            {
                "usage": {
                    "prompt_tokens": 10,
                    "completion_tokens": 5,
                    "server_tool_use_details": {"web_search_requests": 1},
                }
            },
        ]
    ],
}
