"""Which modules of which libraries have a store to patch."""

from __future__ import annotations

from collections.abc import Callable
from importlib import import_module
from types import ModuleType

from lumen_otel.integrations.patching import Patches

# By integration, then by the library's module: Lumen's module and function.
_STORES = {
    "langchain": {
        "langchain_core.retrievers": "retrieval.patch_retrievers",
        "langchain_core.vectorstores.base": "retrieval.patch_vector_stores",
        "langchain_core.embeddings.embeddings": "retrieval.patch_embeddings",
        "langchain_core.chat_history": "conversations.patch_chat_histories",
    },
    "langgraph": {"langgraph.store.base": "memory.patch_stores"},
    "llama_index": {"llama_index.core": "retrieval.patch_llama_index"},
    "google_adk": {"google.adk.sessions.base_session_service": "agent_sessions.patch_session_services"},
    "strands": {
        "strands.session.session_repository": "agent_sessions.patch_session_repositories",
        "strands.storage.local_file_storage": "agent_sessions.patch_snapshot_files",
    },
    "openai_agents": {"agents.memory.session": "conversations.patch_sessions"},
}


def instrument_stores(library: str, patches: Patches) -> None:
    if library in _STORES:
        own = patches.beside()
        for module, patcher in _STORES[library].items():
            own.when_imported(module, _patcher(patcher, own))


def _patcher(name: str, patches: Patches) -> Callable[[ModuleType], None]:
    """A program without the library does not pay to import these parts."""
    part, function = name.split(".")
    return lambda module: getattr(import_module(f"{__package__}.{part}"), function)(module, patches)
