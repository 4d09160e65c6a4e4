"""A query engine over an index that is built at start-up, by a model that needs no request."""

import asyncio
import json
import random
from pathlib import Path

from llama_index.core import Document, VectorStoreIndex
from llama_index.core.embeddings import BaseEmbedding
from stored_state import again, traced


class Local(BaseEmbedding):
    def _get_text_embedding(self, text):
        return [1.0, random.SystemRandom().random()]

    def _get_query_embedding(self, query):
        return self._get_text_embedding(query)

    async def _aget_query_embedding(self, query):
        return self._get_text_embedding(query)


def found(policy):
    index = VectorStoreIndex.from_documents([Document(text=policy, metadata={"page": 3})], embed_model=Local())
    index.storage_context.persist("index")
    retriever = index.as_retriever()
    nodes = [*retriever.retrieve("refunds"), *asyncio.run(retriever.aretrieve("shipping"))]
    return nodes, Local().get_query_embedding("refunds")


def saved():
    return [path.read_text() for path in sorted(Path("index").iterdir())]


run, recorded = traced(lambda: found("Refunds take 5 days."))
before = saved()
replayed = again(run, lambda: found("Refunds take 9 days."))
print("=>", json.dumps([[node.text for node in replayed[0]], replayed == recorded, saved() == before]))
