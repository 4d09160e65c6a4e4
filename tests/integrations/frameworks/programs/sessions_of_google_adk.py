"""An agent whose session is in SQLite."""

import asyncio

from google.adk.agents import Agent
from google.adk.runners import Runner
from google.adk.sessions.sqlite_session_service import SqliteSessionService
from google.genai import types
from stored_state import play_sessions

IDS = {"user_id": "ann", "session_id": "s1"}


async def take_turn(text):
    service = SqliteSessionService("chat.db")
    if await service.get_session(app_name="shop", **IDS) is None:
        await service.create_session(app_name="shop", **IDS)
    agent = Agent(name="support", model="gemini-2.5-flash", output_key="last")
    runner = Runner(agent=agent, app_name="shop", session_service=service)
    events = [event async for event in runner.run_async(new_message=types.UserContent(text), **IDS)]
    return events[-1].content.parts[0].text


def stored(kind):
    session = asyncio.run(SqliteSessionService("chat.db").get_session(app_name="shop", **IDS))
    return [event.content.parts[0].text for event in session.events]


play_sessions(lambda kind, text: asyncio.run(take_turn(text)), stored, "sqlite")
