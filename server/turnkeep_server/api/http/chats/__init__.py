"""What AG-UI and the AI SDK share. Both show one session in a page, and post all of it each time.

`chat` takes what is new in `posts`, and follows the turn. `narration` turns events into what a page
shows, and `history` reads the log for a page that has lost its copy.
"""
