"""Turns an MCP tool's result into ours."""

import base64
import json

from mcp import types

from turnkeep import v1
from turnkeep_server.tools import results
from turnkeep_server.tools.redaction import Redactor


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
                if file.media_type.startswith("text/"):
                    texts.append(f"{blob.uri}:\n{file.data.decode(errors='replace')}")
                else:
                    files.append(file)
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
    # How the official SDKs and servers wrap a result that is not an object.
    if isinstance(structured, dict) and list(structured) in (["result"], ["content"]):
        return False
    return not any(_spells(text, structured) for text in texts)


def _spells(text: str, value: object) -> bool:
    try:
        return bool(json.loads(text) == value)
    except (ValueError, RecursionError):
        return False
