"""One request that is no model call, and its response, as I/O, whichever HTTP client carries them."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from functools import partial

from opentelemetry import context as otel_context

from lumen_otel.core.faults import contained
from lumen_otel.errors import StepRefusedError
from lumen_otel.integrations.http import private_traffic
from lumen_otel.integrations.http.adapter import Adapter, Address, RequestT, ResponseT
from lumen_otel.integrations.http.body import BodyCopy, RecordedBody
from lumen_otel.integrations.http.exchange import Exchange, active_call, joined_header
from lumen_otel.integrations.http.io_content import HeaderList, RequestFields, for_storage
from lumen_otel.integrations.http.refusals import Refused, for_caller
from lumen_otel.recording.open_span import message_of
from lumen_otel.recording.recorder import Recorder
from lumen_otel.recording.step_requests import IoRequest, RecordedResponse
from lumen_otel.recording.steps.io_call import MAX_IO_BYTES, IoCall, IoResult, io_recorder
from lumen_otel.recording.steps.model_call import in_garbage_collection

SAFE_METHODS = ("GET", "HEAD", "OPTIONS")


def io_exchange_for(
    adapter: Adapter[RequestT, ResponseT], request: RequestT, address: Address
) -> IoExchange[RequestT, ResponseT] | None:
    """None where I/O is not recorded."""
    context = otel_context.get_current()
    if adapter.sends_only_model_calls or (recorder := io_recorder(context)) is None:
        return None
    header_list = [*adapter.request_headers(request)]
    headers, method, host = dict(header_list), address.method.upper(), address.host
    if method == "CONNECT" or b"upgrade" in headers:  # the program takes the connection over
        return None
    body, path = adapter.request_body(request), address.path_and_query.partition("?")[0]
    fields = RequestFields(address, header_list, body)
    authority = host if address.port is None else f"{host}:{address.port}"
    is_private = private_traffic.is_private(method, host, path, headers, body)
    is_secret = is_private and private_traffic.changes_something(method, host, path, headers)
    described = IoRequest(
        api="io.http",
        name=f"{method} {authority}{private_traffic.path_without_credentials(host, path)}",
        target=f"{method} {host}",
        fields=fields,
        size=fields.size,
        is_safe=method in SAFE_METHODS,
        is_private=is_private and not is_secret,
        is_secret=is_secret,
        context=context,
        host=host,
        port=address.port or (443 if address.scheme == "https" else 80),
    )
    call = IoCall(recorder, described)
    exchange = IoExchange(adapter, request, call, _Response(recorder, call, address, header_list))
    if described.is_private and (recorder.is_silent or recorder.trial):  # it is sealed
        from lumen_otel.integrations.http.token_exchange import placeholder_answer

        exchange.stand_in = placeholder_answer(described, method, path, body)
    return exchange


class IoExchange(Exchange[RequestT, ResponseT]):
    """Each try and each redirect is a call of its own."""

    __slots__ = ("_adapter", "_call", "_response", "stand_in")

    def __init__(
        self, adapter: Adapter[RequestT, ResponseT], request: RequestT, call: IoCall, response: _Response
    ) -> None:
        self._adapter = adapter
        self._request = request
        self._call = call
        self._response = response
        self.stand_in: RecordedResponse | None = None  # for what no recording holds

    def admit(self) -> ResponseT | None:
        if (served := self._admit()) is None:
            return None
        body = self._recorded_body(served)
        if served.received.status is None:
            return self._adapter.build_silence(self._request, body)
        return self._replayed(served, served.received.status, body)

    async def admit_async(self) -> ResponseT | None:
        if (served := self._admit()) is None:
            return None
        body = self._recorded_body(served)
        if served.received.status is None:
            await body.fail_async()
        return self._replayed(served, served.received.status, body)

    def _admit(self) -> RecordedResponse | None:
        call = self._call
        served = self.stand_in or call.admit()
        if call.is_stored:
            call.on_exit = self._response.closed
        return served

    def _recorded_body(self, served: RecordedResponse) -> RecordedBody:
        return RecordedBody(served, None, partial(self._adapter.build_error, self._request))

    def _replayed(self, served: RecordedResponse, status: int, body: RecordedBody) -> ResponseT:
        headers = served.received.headers
        if "content-length" in headers and body.content and body.ends:  # masking may have changed it
            headers = {**headers, "content-length": str(len(body.content))}
        return self._adapter.build_response(self._request, status, headers, body)

    def watch(self, response: ResponseT) -> ResponseT:
        if not self._call.is_stored:
            return response
        with contained("reading a response"):
            status, headers = self._adapter.response_head(response)
            kept, encoding = self._response, None
            kept.responded(status, [*headers])
            for name, value in kept.headers:
                if name == b"content-encoding":
                    encoding = joined_header(encoding, value)
            self._adapter.tee(response, _IoCopy(kept), encoding if kept.chunks is not None else None)
            if not self._call.request.is_safe:
                kept.note_head()
        return response

    def __enter__(self) -> None:
        self._call.__enter__()

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._call.__exit__(kind, error, traceback)
        if isinstance(error, GeneratorExit):
            self.dropped()
        elif isinstance(error, StepRefusedError):
            self.end(error)
            raised = for_caller(error) if active_call.get() is None else Refused(error)
            if raised is not error:
                raise raised from None
        elif error is not None:
            self.end(error)

    def end(self, error: BaseException | None) -> None:
        if self._call.is_stored:
            with contained("ending a failed request"):
                never_connected = error is not None and self._adapter.never_connected(error)
                self._response.end(complete=False, error=error, had_no_effect=never_connected)

    def dropped(self) -> None:
        if self._call.is_stored:
            self._response.dropped()

    def retries(self) -> AbstractContextManager[None]:
        return nullcontext()


class _Response:
    """What has come so far. It holds none of the client's objects, since a call that waits for a run holds it."""

    __slots__ = (
        "_address", "_call", "_recorder", "_sent", "_size", "_status", "chunks", "headers", "interruption", "is_open",
        "replay_headers",
    )  # fmt: skip

    def __init__(self, recorder: Recorder, call: IoCall, address: Address, sent: HeaderList) -> None:
        self._recorder = recorder
        self._call = call
        self._address = address
        self._sent = sent
        self._status: int | None = None
        self._size = 0
        self.headers: HeaderList = []
        self.replay_headers: dict[str, str] = {}
        self.chunks: list[bytes] | None = None  # None before the response, and for a body that is not kept
        self.interruption: tuple[str, str | None] | None = None
        self.is_open = True

    def responded(self, status: int, headers: HeaderList) -> None:
        self._status, self.headers = status, headers
        self.chunks = [] if self._call.keeps_content else None

    def take(self, chunk: bytes) -> None:
        if self.chunks is not None:
            self._size += len(chunk)
            self.chunks.append(chunk)
            if self._size > MAX_IO_BYTES:
                self.chunks = None

    def note_head(self) -> None:
        """A program may take the status and go on. A resume then needs no more than that."""
        if self.is_open:
            self._call.progress(self._result(complete=False))

    def end(self, *, complete: bool, error: BaseException | None = None, had_no_effect: bool = False) -> None:
        if not self.is_open:
            return
        self.is_open = False
        result = self._result(complete=complete)
        if error is not None:
            result.error, result.error_message = type(error).__name__, message_of(error)
        elif not complete and self.interruption is not None:
            result.error, result.error_message = self.interruption
        result.had_no_effect, self.chunks = had_no_effect, None
        if in_garbage_collection():  # which may have interrupted code that holds any lock
            self._recorder.finalised.append(partial(self._call.finish, result))
        else:
            self._call.finish(result)

    def closed(self) -> None:
        self.end(complete=False)

    def dropped(self) -> None:
        if self.is_open:
            self._recorder.finalised.append(self.closed)

    def _result(self, *, complete: bool) -> IoResult:
        status = self._status
        return IoResult(
            body=None if self.chunks is None else b"".join(self.chunks),
            status=status,
            headers=self.replay_headers,
            complete=complete,
            failure=str(status) if status is not None and status >= 400 else None,
            for_storage=partial(for_storage, self._address, self._sent, self.headers),
        )


class _IoCopy(BodyCopy):
    def __init__(self, response: _Response) -> None:
        self._response = response

    @property
    def is_open(self) -> bool:
        return self._response.is_open

    def keep_header(self, name: str, value: str) -> None:
        self._response.replay_headers[name] = value

    def take_whole(self, body: bytes) -> None:
        self._response.take(body)
        self.end(complete=True)

    def take(self, chunk: bytes) -> None:
        response = self._response
        if response.chunks is None:
            return
        if self.decompress is not None:
            chunk = self._decompressed(chunk, self.decompress)
        response.take(chunk)

    def end(self, *, complete: bool, error: BaseException | None = None) -> None:
        with contained("reading a response"):
            self._response.end(complete=complete, error=error)

    def interrupted(self, error: BaseException | None) -> None:
        self._response.interruption = None if error is None else (type(error).__name__, message_of(error))

    def __del__(self) -> None:
        self._response.dropped()
