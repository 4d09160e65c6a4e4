"""Span attribute names. OpenTelemetry's own GenAI constants are deprecated, so these are ours."""

from collections.abc import Sequence

AttributeValue = str | bool | int | float | Sequence[str] | Sequence[int] | Sequence[float] | Sequence[bool]
Attributes = dict[str, AttributeValue]

OPERATION = "gen_ai.operation.name"
PROVIDER = "gen_ai.provider.name"
AGENT_NAME = "gen_ai.agent.name"
WORKFLOW_NAME = "gen_ai.workflow.name"
CONVERSATION_ID = "gen_ai.conversation.id"
REQUEST_MODEL = "gen_ai.request.model"
REQUEST_STREAM = "gen_ai.request.stream"
RESPONSE_MODEL = "gen_ai.response.model"
RESPONSE_ID = "gen_ai.response.id"
FINISH_REASONS = "gen_ai.response.finish_reasons"
TIME_TO_FIRST_CHUNK = "gen_ai.response.time_to_first_chunk"

INPUT_TOKENS = "gen_ai.usage.input_tokens"
OUTPUT_TOKENS = "gen_ai.usage.output_tokens"
CACHE_READ_TOKENS = "gen_ai.usage.cache_read.input_tokens"
CACHE_WRITE_TOKENS = "gen_ai.usage.cache_write.input_tokens"
REASONING_TOKENS = "gen_ai.usage.reasoning.output_tokens"

TOOL_NAME = "gen_ai.tool.name"
TOOL_CALL_ID = "gen_ai.tool.call.id"

INPUT_MESSAGES = "gen_ai.input.messages"
OUTPUT_MESSAGES = "gen_ai.output.messages"
SYSTEM_INSTRUCTIONS = "gen_ai.system_instructions"
TOOL_DEFINITIONS = "gen_ai.tool.definitions"
TOOL_ARGUMENTS = "gen_ai.tool.call.arguments"
TOOL_RESULT = "gen_ai.tool.call.result"

ERROR_TYPE = "error.type"
SERVER_ADDRESS = "server.address"
SERVER_PORT = "server.port"
RESEND_COUNT = "http.request.resend_count"
STATUS_CODE = "http.response.status_code"
USER_ID = "user.id"
SESSION_ID = "session.id"

COST_USD = "lumen.cost.usd"
COST_BASIS = "lumen.cost.basis"
CACHE_SAVED_USD = "lumen.cost.cache_saved_usd"
USAGE_ESTIMATED = "lumen.usage.estimated"
STATUS = "lumen.status"  # only when neither ok nor error
COUNTED_BY = "lumen.counted_by"  # on a second span for one request: the id of the span that carries its cost
SETTLES = "lumen.settles"  # on the span that brings a background job's cost: the id of the job's step
CONTENT_CUT = "lumen.content.cut"
TAG_PREFIX = "lumen.tag."
REPLAYED = "lumen.replayed"

# Details: attributes that readers also find on the stored span.
TOOL_IDEMPOTENT = "lumen.tool.idempotent"
TOOL_READONLY = "lumen.tool.readonly"
TOOL_FOUND = "lumen.tool.found"  # its function has no mark, and was found by the name that the model gave
TOOL_ASKED_EARLIER = "lumen.tool.asked_earlier"  # in another run, as with an approval: its function's full name
TOOL_ANSWERS = "lumen.tool.answers"  # the id of the model's call, where no other conversation's could be meant
TOOL_UNHELD = "lumen.tool.unheld"  # known from the conversation alone: Lumen has no function to answer for
TOOLS_FOLLOWED = "lumen.tools.followed"  # on a model step: each tool call that it asks for, and that runs, has a step
TOOL_EFFECTS = "lumen.tool.effects"  # what an unheld tool was seen to do that no recording answers, in words
TOOL_FUNCTION = "lumen.tool.function"  # `module:qualified.name` of the function that did that, if one was seen
TOOL_AWAITED = "lumen.tool.awaited"  # a plain function that returned a coroutine
TOOL_RUNS_AGAIN = "lumen.tool.runs_again"  # it hands off or delegates: a replay runs it, and serves the steps inside
HANDOFF_TO = "lumen.agent.handoff_to"  # the agent that this one handed the conversation to
DELEGATED_BY = "lumen.agent.delegated_by"  # the agent whose tool this one ran in
HAS_EVENTS = "lumen.events"  # the program logged an event in this span, or in its parent
REFUSED_BY = "lumen.refused_by"  # the rule
KOVA_POLICY = "Kova policy"  # as such a rule
RULES_THAT_STOP_NO_RUN = ("replay", KOVA_POLICY)  # Kova says itself how its run ended
EXIT_FAILED = "lumen.run.exit_failed"  # the run had ended, and the next thing that its process did was to fail
CONTINUES_RUN = "lumen.run.continues"  # the implicit run that this one took over from, for size
LIMITS_OF = "lumen.run.limits_of"  # the first implicit run of its process, whose limits it counts against
PARENT_RUN = "lumen.run.parent"  # the run that this one resumes, forks or takes a thread over from
RESUMES = "lumen.run.resumes"  # the run that `lumen resume` was given
FORKS = "lumen.run.forks"
CACHE_MISSES = "lumen.cache.misses"  # keyed digests of what a library's cache did not hold just before this step
REPLAY_OF = "lumen.replay.of"  # the recorded span that this one was served from, or does again
REPLAY_SAVED_USD = "lumen.replay.saved_usd"
REPLAY_SAVED_CALLS = "lumen.replay.saved_calls"  # the model calls that a served tool took along
IO_TARGET = "lumen.io.target"  # what was called, without content: "POST example.com", a program, a function
IO_SAFE = "lumen.io.safe"  # it changed nothing, so a resume may do it again
IO_LACK = "lumen.io.lack"  # why its answer was not stored, in words
IO_STORE = "lumen.io.store"  # what a library's store holds: "index", "vectors", "memory", "conversation" or "session"
IO_CHECKABLE = "lumen.io.checkable"  # a resume can look whether the store has this write
IO_ITEMS = "lumen.io.items"  # how long the conversation was
COMMAND_ID = "lumen.command.id"  # what the steps within it know it by
COMMAND_AWAITED = "lumen.command.awaited"  # the program did nothing to it but wait for its end
COMMAND_STEERED = "lumen.command.steered"  # the program signalled it, or wrote to it while it ran
COMMAND_PIPED = "lumen.command.piped"  # the program held a pipe to its input
COMMAND_FED = "lumen.command.fed"  # the program wrote to it outside any tool, which a resume would do again
COMMAND_SERVES = "lumen.command.serves"  # it was spoken to in JSON-RPC, as an MCP server is
IN_COMMANDS = "lumen.command.ids"  # on a child process's step: the commands that led to it, with commas between
INDEXING = "indexing"  # among those, for a step made while adding to a search index
GRAPH = "lumen.graph.invocation"  # this agent is an invocation of a graph
GRAPH_CHECKPOINT = "lumen.graph.checkpoint"  # the one that the graph started from
GRAPH_IS_OUTERMOST = "lumen.graph.outermost"
GRAPH_NAMESPACE = "lumen.graph.namespace"  # where its checkpoints go; absent without a checkpointer
GRAPH_ON_COPY = "lumen.graph.on_copy"  # its checkpoints went to memory, not to the program's store
GRAPH_REPEATS = "lumen.graph.repeats"  # the span of the invocation that a resume takes up again
GRAPH_CONTINUED = "lumen.graph.continued"  # its input was left out, because the checkpoint already held it
GRAPH_WAS_READ = "lumen.graph.was_read"  # the program looked at the thread's state before this invocation
GRAPH_TASK = "lumen.graph.task"
GRAPH_NODE = "lumen.graph.node"
GRAPH_STEP = "lumen.graph.step"
GRAPH_CHANGED = "lumen.graph.changed"  # state keys
GRAPH_ROUTE = "lumen.graph.route"  # what conditional edges chose
GRAPH_NEXT = "lumen.graph.next"  # every node that this one sent work to
OBSERVED_ONLY = "lumen.replay.observed_only"  # recorded from another library's span: no replay can answer for it
IMPORTED = "lumen.imported"  # it came from OTLP or another tool's file; the higher, the more of it came
IMPORTED_SCOPE = "lumen.imported.scope"  # the library that made a step which Lumen never saw
IMPORTED_WRITER = "lumen.imported.writer"  # on a root: the process that it came from
AWAITS_PARENT = "lumen.imported.awaits_parent"  # it came before its parent, which is exported only if it ends
STILL_RUNNING = "lumen.running"  # on an unfinished span whose process had not died when the span was copied
ORIGINAL_ID = "lumen.run.original_id"  # its id in lumen-ai or Kova
KOVA_TASK = "lumen.kova.task_id"  # the workflow run that it belongs to
OTHER_METADATA = "lumen_ai.metadata"  # a lumen-ai step's own keys and values; content
GAP_CAUSE = "lumen.gap.cause"
UNSEEN_CONNECTION = "unseen_connection"  # a cause: a model host was reached past every adapter
NOT_WRITTEN = "not_written"  # a cause: the journal did not take some steps
CLOCK_SHIFT = "lumen.clock.shift_ns"  # how far this span's times were moved, to follow a wall clock that was set
GAP_HOST = "lumen.gap.host"
SCORE_VALUE = "gen_ai.evaluation.score.value"
RETRIEVED = "lumen.retrieval.documents"
