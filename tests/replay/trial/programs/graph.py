import shop
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

model = ChatOpenAI(model=shop.MODEL, max_tokens=8, max_retries=0)


def classify(state):
    model.invoke(f"Classify: {state['messages'][-1].content}")


def agent(state):
    return {"messages": [model.invoke([("system", shop.PROMPT), *state["messages"]])]}


graph = StateGraph(MessagesState)
graph.add_sequence([classify, agent]).add_edge(START, "classify")
graph.add_node("tools", ToolNode([shop.lookup, shop.refund], handle_tool_errors=True))
graph.add_conditional_edges("agent", tools_condition).add_edge("tools", "agent")
with SqliteSaver.from_conn_string("threads.db") as saver:
    state = graph.compile(saver).invoke({"messages": [input()]}, {"configurable": {"thread_id": "7"}})
print(shop.keep(state["messages"][-1].content))
