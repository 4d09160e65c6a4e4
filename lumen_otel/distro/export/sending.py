"""Send OTLP requests and report what the receiver said, which the SDK's exporters do not."""

from __future__ import annotations

import gzip
import os
import time
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

import requests
from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from opentelemetry.util.re import parse_env_headers

from lumen_otel.core.addresses import Address, root_cause
from lumen_otel.distro.export.delivery import RETRYABLE_GRPC, RETRYABLE_HTTP, is_too_large_for_grpc
from lumen_otel.version import __version__

PAUSES = (0.5, 1.0, 2.0, 4.0)  # seconds before each further try
_LONGEST_PAUSE = 60
_PROTOBUF = "application/x-protobuf"
_GRPC_METHOD = "/opentelemetry.proto.collector.trace.v1.TraceService/Export"


class ServerError(ValueError):
    """The receiver cannot be used. The message names it and the cause, and holds no credentials."""


class TooLargeError(ServerError):
    """A smaller request may be taken."""


class _BusyError(ServerError):
    pause = 0.0  # what the receiver asked for


class Receipt(NamedTuple):
    rejected: int
    message: str  # with none rejected, a warning


def setting(name: str) -> str:
    """A standard OTLP variable; the one for traces comes first."""
    return next(filter(None, (os.getenv(f"OTEL_EXPORTER_OTLP_{of}{name}", "").strip() for of in ("TRACES_", ""))), "")


class Sender:
    def __init__(self, url: str, *, grpc: bool = False) -> None:
        self._address = Address(f"https://{url}" if grpc and "://" not in url else url, ServerError)
        self.name = self._address.name
        if self._address.parts.scheme not in ("http", "https"):
            raise ServerError(f"{self.name} does not start with http:// or https://")
        self._headers = dict(parse_env_headers(setting("HEADERS"), liberal=True))
        self._address.secrets += [value.split()[-1] for value in self._headers.values() if len(value.strip()) > 7]
        self._timeout = _seconds(setting("TIMEOUT") or "10")
        self._compresses = setting("COMPRESSION").lower() == "gzip"
        try:
            self._post = self._over_grpc() if grpc else self._over_http()
        except OSError as error:
            raise ServerError(f"{error.filename} cannot be read: {error.strerror}") from None

    def send(self, request: bytes) -> Receipt:
        """Raises ServerError once the receiver has refused it, or has stayed out of reach."""
        for pause in PAUSES:
            try:
                return self._receipt(self._post(request))
            except _BusyError as error:
                time.sleep(max(pause, min(error.pause, _LONGEST_PAUSE)))
        return self._receipt(self._post(request))

    def _receipt(self, answer: bytes) -> Receipt:
        try:
            outcome = ExportTraceServiceResponse.FromString(answer).partial_success
        except DecodeError:
            raise ServerError(f"{self.name} did not answer in OTLP, so it may not be an OTLP receiver") from None
        return Receipt(outcome.rejected_spans, self._address.quoted(outcome.error_message))

    def _over_http(self) -> Callable[[bytes], bytes]:
        session = requests.Session()
        headers = {"user-agent": f"lumen-otel/{__version__}", **self._headers, "content-type": _PROTOBUF}
        session.headers.update(headers | ({"content-encoding": "gzip"} if self._compresses else {}))
        trusted, own, key = _certificates()

        def post(request: bytes) -> bytes:
            try:
                answer = session.post(
                    self._address.parts.geturl(),
                    gzip.compress(request, 1) if self._compresses else request,
                    timeout=self._timeout,
                    verify=trusted or True,
                    cert=(own, key) if own and key else own,
                    allow_redirects=False,  # the headers hold keys, and a redirected POST loses its body
                )
            except (OSError, ValueError) as error:
                passes = isinstance(error, requests.ConnectionError | requests.Timeout)
                kind = _BusyError if passes and not isinstance(error, requests.exceptions.SSLError) else ServerError
                raise kind(f"{self.name} was not reached: {root_cause(error)}") from None
            if answer.status_code >= 300:
                raise self._refusal(answer)
            return _as_protobuf(answer)

        return post

    def _refusal(self, answer: requests.Response) -> ServerError:
        status, words = answer.status_code, answer.text
        if answer.headers.get("content-type", "").startswith(_PROTOBUF):
            with suppress(DecodeError):
                words = import_module("google.rpc.status_pb2").Status.FromString(answer.content).message
        message = f"{self.name} answered {status}: {self._address.quoted(words) or answer.reason}"
        if status not in RETRYABLE_HTTP:
            return (TooLargeError if status == 413 else ServerError)(message)
        busy, asked = _BusyError(message), answer.headers.get("retry-after", "")
        busy.pause = float(asked) if asked.isdecimal() else 0.0
        return busy

    def _over_grpc(self) -> Callable[[bytes], bytes]:
        try:
            grpc = import_module("grpc")
        except ImportError:
            raise ServerError("OTLP over gRPC needs a package: pip install grpcio") from None
        target = self._address.host_and_port
        if self._address.parts.scheme == "http" or setting("INSECURE").lower() == "true":
            channel = grpc.insecure_channel(target)
        else:
            trusted, own, key = (path and Path(path).read_bytes() for path in _certificates())
            channel = grpc.secure_channel(target, grpc.ssl_channel_credentials(trusted, key, own))
        call, compression = channel.unary_unary(_GRPC_METHOD), grpc.Compression.Gzip if self._compresses else None

        def post(request: bytes) -> bytes:
            try:
                return bytes(call(request, self._timeout, tuple(self._headers.items()), compression=compression))
            except grpc.RpcError as error:
                code, words = error.code().name, self._address.quoted(error.details() or "")
                too_large = is_too_large_for_grpc(code, words)
                kind = TooLargeError if too_large else _BusyError if code in RETRYABLE_GRPC else ServerError
                raise kind(f"{self.name} gave {code}: {words}") from None

        return post


def _as_protobuf(answer: requests.Response) -> bytes:
    """Some receivers answer in JSON whatever they were sent."""
    if answer.content and "json" in answer.headers.get("content-type", ""):
        from google.protobuf.json_format import Parse, ParseError

        with suppress(ParseError):
            return bytes(Parse(answer.text, ExportTraceServiceResponse(), True).SerializeToString())
    return answer.content


def _certificates() -> list[str | None]:
    paths = [setting(name) or None for name in ("CERTIFICATE", "CLIENT_CERTIFICATE", "CLIENT_KEY")]
    for path in filter(None, paths):
        os.stat(path)
    return paths


def _seconds(text: str) -> float:
    """Python's exporters read this variable as seconds, though the specification says milliseconds."""
    with suppress(ValueError):
        if 0 < float(text) < 1e6:
            return float(text)
    raise ServerError(f"OTEL_EXPORTER_OTLP_TIMEOUT is {text!r}, which is not a number of seconds")
