"""An agent whose session is the SDK's own, or a class that inherits nothing."""

import asyncio
import json
from pathlib import Path

from agents import Agent, OpenAIChatCompletionsModel, Runner, SQLiteSession
from openai import AsyncOpenAI
from shop import MODEL
from stored_state import play_sessions


class FileSession:
    session_id, session_settings, path = "s1", None, Path("session.json")

    async def get_items(self, limit=None):
        return json.loads(self.path.read_text()) if self.path.exists() else []

    async def add_items(self, items):
        self.path.write_text(json.dumps([*await self.get_items(), *items]))


SESSIONS = {"sqlite": lambda: SQLiteSession("s1", "chat.db"), "own": FileSession}


def say(kind, text):
    agent = Agent(name="support", model=OpenAIChatCompletionsModel(MODEL, AsyncOpenAI()))
    return asyncio.run(Runner.run(agent, text, session=SESSIONS[kind]())).final_output


def stored(kind):
    contents = [item["content"] for item in asyncio.run(SESSIONS[kind]().get_items())]
    return [content if isinstance(content, str) else content[0]["text"] for content in contents]


play_sessions(say, stored, *SESSIONS)
