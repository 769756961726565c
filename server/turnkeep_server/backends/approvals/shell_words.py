"""Reads the small part of the shell's language whose meaning is plain from its text alone."""

import re

# There is no `$`, backtick, bracket, comment, redirection or lone `&` in any of these.
_PIECE = r"""[\w@%+=:,./^~*?\[\]{}-]|\\[^\n]|'[^']*'|"(?:[^"$`\\]|\\[^\n])*\""""
_TOKEN = re.compile(
    rf"""[ \t]*+(?:
        (?P<harmless>(?:2>&1|2>[ ]?/dev/null)(?=[ \t\n;|]|&&|\Z))
        | (?P<separator>&&|\|\|?|[;\n])
        | (?P<word>(?:{_PIECE})++)
    )""",
    re.VERBOSE,
)
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f]")
_SHELL = re.compile(r"((/usr|/usr/local|/opt/homebrew)?/bin/)?(ba|da|z)?sh")


def simple_commands(script: str) -> list[list[str]] | None:
    """The words of each command in a list or a pipeline. None if the script has anything else."""
    script, position = script.rstrip(" \t\n"), 0
    if _CONTROL.search(script):
        return None
    commands: list[list[str]] = [[]]
    while position < len(script):
        if not (token := _TOKEN.match(script, position)):
            return None
        position = token.end()
        if token["separator"]:
            commands.append([])
        elif token["word"]:
            commands[-1].append(re.sub(_PIECE, _unquoted, token["word"]))
    return [words for words in commands if words]


def unwrapped(command: str) -> str:
    """The script of `bash -lc SCRIPT`, if the command is just that. Otherwise the command."""
    match simple_commands(command):
        case [[shell, "-c" | "-lc", script]] if _SHELL.fullmatch(shell) and script[:1] not in "-+":
            return script
    return command


def _unquoted(piece: re.Match[str]) -> str:
    text = piece[0]
    if text[0] == '"':
        return re.sub(r'\\([$`"\\])', r"\1", text[1:-1])
    return text[1:-1] if text[0] == "'" else text[-1]
