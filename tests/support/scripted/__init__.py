"""A model server that says what a test tells it to, and is as strict as the real providers."""

from tests.support.scripted.received import Received, SeenCall, SeenMessage
from tests.support.scripted.replies import Drop, ErrorFrame, Fail, Gate, Raw, Say, Use, Verbatim
from tests.support.scripted.server import FORMATS, ScriptedModel

__all__ = [
    "FORMATS",
    "Drop",
    "ErrorFrame",
    "Fail",
    "Gate",
    "Raw",
    "Received",
    "Say",
    "ScriptedModel",
    "SeenCall",
    "SeenMessage",
    "Use",
    "Verbatim",
]
