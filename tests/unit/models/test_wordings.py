"""What providers' errors mean, in the words that they use."""

import json

import pytest

from turnkeep import v1
from turnkeep_server.models.wire.failures import reported


def upstream(raw):
    return {"message": "Provider returned error", "code": 400, "metadata": {"raw": raw}}


MEANINGS = {
    "CONTEXT_OVERFLOW": [
        "Prompt too long",
        "Prompt length (9100) > max_seq_len (8192)",
        "max_tokens must be at least 1, got -908.",
        "Prompt is over 8192 tokens",
        "The model supports 8192 tokens but the prompt has 9100",
        "messages and tools together have 9100 tokens, more than the 8192 allowed",
        "The prompt (text and images) exceeds the limit of 8192 tokens",
        "Input length limit reached",
        (500, "The conversation has 9100 tokens, which is over the limit"),
        "The prompt (including tools) has 9000 tokens, more than the limit of 8192",
        "Input exceeds the model's limit of 8192",
        "sequence length 9000 exceeds the maximum of 4096",
        "The input token count is 9000 but model only supports up to 8192",
        "The document in your prompt exceeds the token limit",
        "Input token budget exceeded: 9000 > 8192",
        "Too many tokens in the request: 9100, limit 8192",
        "tokens to keep from the initial prompt is greater than the context length",
        "prompt token count of 140000 exceeds the limit of 128000",
        "invalid params, context window exceeds limit (2013)",
        "prompt too long; exceeded max context length by 12 tokens",
        "too many tokens: size limit exceeded by 1200 tokens",
        "Input tokens exceed the configured limit of 272000 tokens.",
        "This is over the model's maximum context limit",
        "The maximum input length is 8192 tokens",
        "Input is too long for requested model.",
        "Your request exceeded model token limit: 262144",
        "The input (9000 tokens) is longer than the model's context length (8192 tokens).",
        "Prompt contains 40000 tokens, too large for model with 32768 maximum context length",
        "Prompt has 9000 tokens, but the configured context size is 8192 tokens",
        "Prompt exceeds max length",
        "Current length is 9000 while limit is 8192",
        "Range of input length should be [1, 30720]",
        "Input validation error: `inputs` tokens + `max_new_tokens` must be <= 4096",
        "input length and `max_tokens` exceed context limit: 190000 + 32000 > 200000",
        "'max_tokens' is too large. The maximum context length is 8192; you have 5000 input tokens",
        "maximum context length is 8192 tokens (2000 of image input, 9 of tool input)",
        "Invalid 'messages[1].content': string too long. Expected maximum length 1048576",
        "The conversation has 9100 tokens, which is over the limit",
        "Message length exceeds 32000 characters",
        {"type": "invalid_request_prompt_too_long", "message": "No."},
        upstream("prompt is too long: 9 tokens > 8 maximum"),
        upstream(json.dumps({"error": {"code": "context_length_exceeded", "message": "No."}})),
        (413, "Request too large for model on tokens per minute (TPM): Limit 6000, Requested 9000"),
    ],
    "PROVIDER_REJECTED": [
        "max_tokens is too large: 100000. This model supports at most 16384 completion tokens",
        "max_tokens: 128000 > 64000, which is the maximum allowed number of output tokens",
        "max_tokens (9000) exceeds the context window (8192)",
        "max_tokens: Input should be less than or equal to 8192, the token limit is 8192",
        "Invalid 'input[3].call_id': string too long. Expected a string with maximum length 64",
        "Invalid 'tools': array too long. Expected an array with maximum length 128",
        "Invalid schema for function 'get_document': 'image_url' is not valid",
        "tools.0.custom.name: read_pdf is not valid",
        "Unknown tool image",
        "Invalid max tokens: 9000 is greater than the limit of 4096 tokens",
        "num_predict exceeds the token limit",
        "Invalid API version, see the document at https://example.com",
        (0, {"code": "unsupported_parameter", "message": "No."}),
        (0, {"type": "BadRequestError", "message": "No."}),
        (0, "A user message cannot follow a tool message"),
        (500, "Two user messages in a row are not allowed"),
        "Invalid input: max_tokens 9000 exceeds the maximum of 8192",
        "Too many tokens requested for the output: 9000, limit 4096",
        "Invalid value for 'document'",
        "The model `gpt-image-1` is not supported here",
        "The request body is not a valid JSON document",
        "Unsupported value. See the documentation.",
        "Invalid schema for function 'rate_limit_exceeded'",
        (403, {"message": "Flagged", "metadata": {"flagged_input": "...", "reasons": ["x"]}}),
        (500, "Jinja Exception: Conversation roles must alternate user/assistant"),
    ],
    "ATTACHMENT_REJECTED": [
        "Could not process image",
        "You can attach no more than five images",
        "The request has 5 images but only 4 are permitted",
        "Too many image inputs: 5 > 4",
        "The model cannot see images",
        "Tool result image could not be decoded",
        "You uploaded an unsupported image.",
        "messages.1.content.0.tool_result.content.0.image.source: image exceeds 5 MB maximum",
        "The PDF specified was not valid.",
        "The document has no pages.",
        "Invalid content type. image_url is only supported by certain models.",
        "unknown variant `image_url`, expected `text`",
        "llama-3 is not a multimodal model",
        "Too many images in request: 51, maximum allowed: 50",
    ],
    "PROVIDER_UNAVAILABLE": [
        (500, "context deadline exceeded"),
        (0, "upstream request timeout: context deadline exceeded"),
        (504, "The request took longer than 60 seconds"),
        (408, "Request exceeded the time limit: took too long"),
        (503, "Request queue size exceeded"),
        (503, "Model is overloaded, too many tokens in flight"),
        (498, "Flex tier capacity exceeded"),
    ],
    "PROVIDER_RATE_LIMITED": [
        "You exceeded 30000 input tokens in the last minute",
        "Input token quota per minute exceeded",
        "Exceeded 100000 tokens/min",
        "Too many concurrent requests",
        "Daily token limit exceeded",
        (403, "Rate limit exceeded"),
        (429, "Rate limit reached. To go faster, raise your spend limit."),
        "ThrottlingException: Too many tokens, please wait before trying again.",
        "Rate limit reached: your input tokens exceed the limit of 30000 tokens per minute",
        (429, "Too many tokens in the request"),
    ],
    "PROVIDER_QUOTA": [
        "Your account has run out of credits",
        "Monthly token limit reached",
        "Budget has been exceeded! Current cost: 10, Max budget: 10",
        (403, "Your team has reached its monthly spending limit"),
        (429, "Your project has exceeded its monthly spending cap."),
        (429, "Your prepayment credits are depleted."),
        (429, "Your account has insufficient funds"),
        "You have reached your specified workspace API usage limits.",
        (429, {"message": "No.", "details": {"error_code": "enforced_spend_limit_reached"}}),
        (429, {"code": "project_spend_limit_exceeded"}),
        (429, {"code": "organization_usage_limit_exceeded"}),
        (429, {"code": "credit_balance_exhausted"}),
        {"code": "billing_hard_limit_reached"},
    ],
    "PROVIDER_MALFORMED_REPLY": [
        {"code": "tool_use_failed", "message": "Failed to call a function."}
    ],
}


@pytest.mark.parametrize(
    ("reason", "case"), [(reason, case) for reason, cases in MEANINGS.items() for case in cases]
)
def test_an_error_is_typed_by_what_it_says(reason, case):
    status, error = case if isinstance(case, tuple) else (400, case)
    found = reported({"error": error}, status)
    assert v1.ErrorReason.Name(found.reason) == f"ERROR_REASON_{reason}"
    assert found.retryable == reason.endswith(("UNAVAILABLE", "RATE_LIMITED", "MALFORMED_REPLY"))


def test_the_cause_behind_a_gateways_error_is_quoted():
    error = upstream(json.dumps({"error": {"message": "No such voice."}}))
    assert str(reported(error, 400)) == "answered 400: Provider returned error: No such voice."


@pytest.mark.parametrize(
    ("words", "seconds"),
    [("11.054s.", 11.054), ("28ms", 0.028), ("35 seconds", 35), ("1m30.5s", 90.5), ("a bit", None)],
)
def test_a_wait_given_in_words_is_a_retry_after(words, seconds):
    error = {"code": "rate_limit_exceeded", "message": f"Please try again in {words}"}
    assert reported(error).retry_after == pytest.approx(seconds)
