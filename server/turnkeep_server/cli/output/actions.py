"""Shows a person what a call that waits for approval would do."""

from turnkeep import v1
from turnkeep_server.cli.output.text import Page, one_line


def show_request(page: Page, call: v1.ToolCall, indent: str = "") -> None:
    """Whole, and with nothing invisible: a cut could hide what is being approved."""
    for heading, text in _parts(call):
        if heading:
            page.line(indent + heading, indent)
        for line in text.removesuffix("\n").split("\n") if text else ():
            page.quote(one_line(line.replace("\t", "    ")) + "\n", indent)


def _parts(call: v1.ToolCall) -> list[tuple[str, str]]:
    action = call.action
    if action.files:
        return [(_heading(file), file.diff) for file in action.files]
    if action.command:
        return [(f"run in {action.directory}:" if action.directory else "run:", action.command)]
    return [("", call.arguments_json)]


def _heading(file: v1.FileAction) -> str:
    verb = v1.FileOperation.Name(file.operation).removeprefix("FILE_OPERATION_").lower()
    moved = f", and move it to {file.new_path}" if file.new_path else ""
    return f"{verb} {file.path}{moved}{':' if file.diff else ''}"
