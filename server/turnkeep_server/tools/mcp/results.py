"""Turns an MCP tool's result into ours."""

import base64
import json

from mcp import types
from pydantic import ValidationError

from turnkeep import v1
from turnkeep_server.base.redaction import Redactor
from turnkeep_server.tools import results

_NAME_CHARACTERS = 100


def converted(answer: types.CallToolResult, redact: Redactor) -> v1.ToolResult:
    texts: list[str] = []
    files: list[v1.Attachment] = []
    for block in answer.content:
        match block:
            case types.TextContent():
                texts.append(block.text)
            case types.ImageContent() | types.AudioContent():
                files.append(_file(block.mime_type, block.data))
            case types.ResourceLink():
                about = f": {block.description}" if block.description else ""
                texts.append(f"[{block.name}]({block.uri}){about}")
            case types.EmbeddedResource(resource=types.TextResourceContents() as resource):
                texts.append(f"{resource.uri}:\n{resource.text}")
            case types.EmbeddedResource(resource=types.BlobResourceContents() as blob):
                file = _file(blob.mime_type or "application/octet-stream", blob.blob)
                if results.shown_as(file):
                    file.name = blob.uri.rpartition("/")[2][:_NAME_CHARACTERS]
                    files.append(file)
                else:
                    file.name = blob.uri
                    texts.append(results.as_text(file))
    if _adds_something(answer, texts):
        texts.append(json.dumps(answer.structured_content, ensure_ascii=False))
    text = "\n".join(texts)
    if not answer.is_error:
        return results.returned(text, files)
    result = results.returned(results.failed(redact(text) or "The tool failed.").content, files)
    result.is_error = True
    return result


def _file(media_type: str, encoded: str) -> v1.Attachment:
    try:
        return v1.Attachment(media_type=media_type, data=base64.b64decode(encoded))
    except ValueError:
        return v1.Attachment(media_type="damaged base64")


def _adds_something(answer: types.CallToolResult, texts: list[str]) -> bool:
    """Most servers send their structured result a second time, as ordinary content."""
    structured = answer.structured_content
    if structured is None:
        return False
    if not answer.content:
        return True
    forms = [structured]
    # How the official SDKs and servers wrap a result that is not an object.
    if isinstance(structured, dict) and list(structured) in (["result"], ["content"]):
        forms += structured.values()
    return not any(_is_repeated(form, answer, texts) for form in forms)


def _is_repeated(value: object, answer: types.CallToolResult, texts: list[str]) -> bool:
    if value is None or any(_spells(text, value) for text in texts):
        return True
    items = value if isinstance(value, list) else [value]
    if len(items) == len(texts) > 0 and all(map(_spells, texts, items)):
        return True  # A list is sent as a block for each item.
    try:
        return types.CallToolResult.model_validate({"content": items}).content == answer.content
    except ValidationError:
        return False


def _spells(text: str, value: object) -> bool:
    try:
        return bool(text == value or json.loads(text) == value)
    except (ValueError, RecursionError):
        return False
