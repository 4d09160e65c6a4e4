"""An agent whose session is in files, as messages or as snapshots."""

from shop import MODEL
from stored_state import play_sessions
from strands import Agent
from strands.models.openai import OpenAIModel
from strands.session import FileSessionManager, SnapshotSessionManager
from strands.storage import LocalFileStorage

MANAGERS = {
    "messages": lambda: FileSessionManager("s1", storage_dir="messages"),
    "snapshots": lambda: SnapshotSessionManager("s1", storage=LocalFileStorage("snapshots")),
}


def agent(kind):
    return Agent(model=OpenAIModel(model_id=MODEL), session_manager=MANAGERS[kind](), callback_handler=None)


def stored(kind):
    return [message["content"][0]["text"] for message in agent(kind).messages]


play_sessions(lambda kind, text: str(agent(kind)(text)).strip(), stored, *MANAGERS)
