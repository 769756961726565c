import io
import os
import termios

from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len

from turnkeep_server.cli.output.text import Page, harmless

WIDTH = 30
texts = st.text(st.sampled_from("a  \t\n\r\x1b\x85\u2028\u202e界😀é"), max_size=150)


@given(st.lists(texts, max_size=4), texts)
def test_a_terminal_never_has_to_wrap_and_only_our_lines_lack_a_bar(pieces, title):
    ours, theirs = os.openpty()
    termios.tcsetwinsize(theirs, (24, WIDTH))
    screen = io.StringIO()
    screen.isatty, screen.fileno = (lambda: True), (lambda: theirs)
    page = Page(screen)
    page.line(f"title {title}", "  ")
    for piece in pieces:
        page.quote(piece, "  ")
    page.end_line()
    os.close(ours)
    os.close(theirs)
    first, *rest = screen.getvalue().splitlines()
    assert all(line.startswith("  | ") for line in rest)
    assert all(line.isprintable() and cell_len(line) <= WIDTH for line in (first, *rest))


def test_ordinary_writing_is_left_alone():
    text = "שלום\u200f, می\u200cخواهم 👩\u200d💻\tcafé\n"
    assert harmless(text) == text
