"""LangChain's and LlamaIndex's retrievers, vector stores and local embedding models."""

from __future__ import annotations

import inspect
import re
import uuid
from collections.abc import Callable, Mapping
from importlib import import_module
from types import ModuleType
from typing import Any

from opentelemetry import context as otel_context

from lumen_otel.integrations.patching import Patches, Wrapper
from lumen_otel.integrations.stores.calls import Store
from lumen_otel.integrations.stores.indexing import adding, indexing, marked, saving, skips_indexing
from lumen_otel.integrations.stores.subclasses import wrap_subclasses
from lumen_otel.integrations.stores.wrappers import methods_of
from lumen_otel.recording.steps.vectors import is_indexing

_INDEX_NAMES = ("collection_name", "_collection_name", "index_name", "table_name", "namespace", "_namespace")
_MOST_TEXTS_RECORDED = 16  # more are being indexed, and a local model can work them out again
# Their calls are steps, which are priced and replayed.
_HOSTED = re.compile("openai|azure|bedrock|aws|google|gemini|vertex|cohere|mistral|ollama|voyage|jina|litellm|together")


def _with_async_twins(*methods: str) -> tuple[str, ...]:
    return (*methods, *(f"a{method}" for method in methods))


def _index_name(store: object) -> list[str]:
    held = getattr(store, "__dict__", {})
    return [held[name] for name in _INDEX_NAMES if isinstance(held.get(name), str)]


class _VectorStore(Store):
    name, holds = "VectorStore", "index"
    reads = _with_async_twins(
        "search",
        "get_by_ids",
        "similarity_search",
        "similarity_search_by_vector",
        "similarity_search_by_vector_with_relevance_scores",
        "similarity_search_by_vector_with_score",
        "similarity_search_with_relevance_scores",
        "similarity_search_with_score",
        "similarity_search_with_score_by_vector",
        "max_marginal_relevance_search",
        "max_marginal_relevance_search_by_vector",
        "max_marginal_relevance_search_with_score",
        "max_marginal_relevance_search_with_score_by_vector",
    )

    def identity(self, instance: Any, arguments: Mapping[str, Any]) -> Any:
        return _index_name(instance)


class _Retriever(Store):
    """The methods beneath `invoke`, so that callbacks and `astream_events` still hear of the documents."""

    name, holds = "Retriever", "index"
    reads = ("_get_relevant_documents", "_aget_relevant_documents")

    def title(self, method: str) -> str:
        return "retrieve"

    def identity(self, instance: Any, arguments: Mapping[str, Any]) -> Any:
        """Retrievers that run side by side are asked the same, and may come in any order."""
        branch = [tag for tag in getattr(arguments.get("run_manager"), "tags", ()) if tag.startswith("map:key:")]
        return [type(instance).__name__, *_index_name(vars(instance).get("vectorstore", instance)), *branch]

    def compared(self, instance: Any, method: str, arguments: Mapping[str, Any]) -> Mapping[str, Any]:
        settings = {name: value for name in ("search_type", "search_kwargs") if (value := vars(instance).get(name))}
        return {**{name: value for name, value in arguments.items() if name != "run_manager"}, **settings}


class _LlamaRetriever(Store):
    name, holds = "Retriever", "index"
    reads = ("_retrieve", "_aretrieve")

    def title(self, method: str) -> str:
        return "retrieve"

    def identity(self, instance: Any, arguments: Mapping[str, Any]) -> Any:
        return [type(instance).__name__, *_index_name(vars(instance).get("_vector_store"))]

    def compared(self, instance: Any, method: str, arguments: Mapping[str, Any]) -> Mapping[str, Any]:
        query = next(iter(arguments.values()), None)
        settings = {
            name: value for name in ("similarity_top_k", "filters") if (value := vars(instance).get(f"_{name}"))
        }
        return {"query": getattr(query, "query_str", query), **settings}


class _LocalModel(Store):
    name, holds = "Embeddings", "vectors"
    reads = _with_async_twins(
        "embed_query", "embed_documents", "get_query_embedding", "get_text_embedding", "get_text_embedding_batch"
    )

    def covers(self, instance: Any, arguments: Mapping[str, Any], *, is_write: bool) -> bool:
        texts = next(iter(arguments.values()), None)
        is_few = isinstance(texts, str) or (isinstance(texts, list) and len(texts) <= _MOST_TEXTS_RECORDED)
        is_hosted = any(_HOSTED.search(kind.__module__) for kind in type(instance).__mro__)
        return is_few and not is_hosted and not is_indexing(otel_context.get_current())


def _made_up_ids(arguments: dict[str, Any]) -> list[str]:
    items = next(iter(arguments.values()), ())
    return list(arguments.get("ids") or (getattr(item, "id", None) or str(uuid.uuid4()) for item in items))


def _building(function: Callable[..., Any]) -> Wrapper:
    """`from_texts`. Most stores go on to `add_texts`, but FAISS needs vectors before it exists, so it is given some."""

    def prepared(kind: type, args: Any, kwargs: Any) -> tuple[Any, Any]:
        if not any(one.__name__ == "FAISS" for one in kind.__mro__) or not skips_indexing():
            return args, kwargs
        stand_in = import_module("langchain_core.embeddings").DeterministicFakeEmbedding(size=2)
        return ((args[0], stand_in, *args[2:]), kwargs) if len(args) > 1 else (args, {**kwargs, "embedding": stand_in})

    def plain(wrapped: Callable[..., Any], kind: type, args: Any, kwargs: Any) -> Any:
        args, kwargs = prepared(kind, args, kwargs)
        with marked():
            return wrapped(*args, **kwargs)

    async def awaited(wrapped: Callable[..., Any], kind: type, args: Any, kwargs: Any) -> Any:
        args, kwargs = prepared(kind, args, kwargs)
        with marked():
            return await wrapped(*args, **kwargs)

    return awaited if inspect.iscoroutinefunction(function) else plain


def patch_vector_stores(module: ModuleType, patches: Patches) -> None:
    methods = {
        **methods_of(_VectorStore()),
        **dict.fromkeys(_with_async_twins("add_texts", "add_documents", "add_embeddings"), adding(_made_up_ids)),
        **dict.fromkeys(_with_async_twins("delete"), indexing(lambda arguments: True)),
        **dict.fromkeys(_with_async_twins("from_texts"), _building),
        **dict.fromkeys(("dump", "persist", "save_local"), saving()),
    }
    wrap_subclasses(module.VectorStore, methods, patches)


def patch_retrievers(module: ModuleType, patches: Patches) -> None:
    wrap_subclasses(module.BaseRetriever, methods_of(_Retriever()), patches)


def patch_embeddings(module: ModuleType, patches: Patches) -> None:
    wrap_subclasses(module.Embeddings, methods_of(_LocalModel()), patches)


def patch_llama_index(core: ModuleType, patches: Patches) -> None:
    def nodes(arguments: dict[str, Any]) -> list[Any]:
        return list(next(iter(arguments.values())))

    def defined(module: str, name: str) -> Any:
        return getattr(import_module(f"{core.__name__}.{module}"), name)

    wrap_subclasses(defined("base.base_retriever", "BaseRetriever"), methods_of(_LlamaRetriever()), patches)
    wrap_subclasses(defined("base.embeddings.base", "BaseEmbedding"), methods_of(_LocalModel()), patches)
    embedding = dict.fromkeys(("_get_node_with_embedding", "_aget_node_with_embedding"), indexing(nodes))
    wrap_subclasses(core.VectorStoreIndex, embedding, patches)
    writes = {
        **dict.fromkeys(("add", "async_add"), indexing(lambda arguments: [node.node_id for node in nodes(arguments)])),
        **dict.fromkeys(_with_async_twins("delete", "delete_nodes", "clear"), indexing(lambda arguments: None)),
    }
    wrap_subclasses(defined("vector_stores.types", "BasePydanticVectorStore"), writes, patches)
    wrap_subclasses(core.StorageContext, {"persist": saving()}, patches)
