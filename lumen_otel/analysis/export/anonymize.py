"""Make an export fit to be passed on: mask its personal data, or leave out its content."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace as changed
from urllib.parse import urlsplit

from msgspec.structs import replace

from lumen_otel.analysis.export.collect import ExportBundle
from lumen_otel.analysis.run.inputs import command_in
from lumen_otel.core.dialects import form_boundary
from lumen_otel.core.model import attributes as names
from lumen_otel.core.model.run import MAX_MESSAGE_CHARS, SIDE_KINDS, Failure, Labels, Span
from lumen_otel.core.model.values import to_json
from lumen_otel.core.redaction import PLACEHOLDER, PRESETS
from lumen_otel.core.redaction.split_secrets import SPLIT_LACK, splits_a_secret
from lumen_otel.sources.ingest.mask import SpanMasker
from lumen_otel.storage.journal.callees import COMMAND_API
from lumen_otel.storage.journal.exchanges import Description, Exchange
from lumen_otel.storage.journal.records import Received
from lumen_otel.storage.otlp.bundle.recorded import Recorded
from lumen_otel.storage.requests.served import HTTP_API, http_request

# What is left of an address or a number that was cut in two, which no rule would recognise.
_TORN_END = re.compile(r"[\d()+. -]{0,24}[\w.%+@:-]{0,100}…?$")
_MOST_TORN = 125
_AWS_ACCOUNT = re.compile(r"(?i)(arn(:|%3A)aws[\w-]*\2[\w-]+\2[\w-]*\2)\d{12}")
_HOME = re.compile(r"(?:/home|/Users|\b[A-Z]:\\Users)[/\\][^/\\]+[/\\](?:[^\s'\"]*[/\\])?")  # up to the last name
_KEPT_RESOURCES = ("service.", "telemetry.", "lumen.")  # not the host, its user or the command line
_SHAPE = (
    *("lumen.agent.", "lumen.run.", "lumen.replay.", "lumen.tool.", "lumen.graph"),
    *(names.REFUSED_BY, names.IMPORTED, names.GAP_CAUSE, names.SCORE_VALUE, names.IO_SAFE, names.COMMAND_SERVES),
)
_BINARY_LACK = "it is binary and cannot be masked, so only an export with --keep-personal has it"
_BARE_NAMES = {"span": "span", "request": "span", "input": "span", "io": "I/O"}  # theirs may be a URL or a query


def without_content(bundle: ExportBundle) -> ExportBundle:
    """Keeps kinds, times, tokens and costs, and the names of agents, models, tools and nodes."""
    runs = [changed(run, spans=list(map(_bare, run.spans))) for run in bundle.recorded.runs]
    return changed(bundle, recorded=Recorded(runs))


def _bare(span: Span) -> Span:
    return replace(
        span,
        name=_BARE_NAMES.get(span.kind, span.name),
        labels=Labels(span.labels.agent),
        call=span.call and replace(span.call, host=None, cost=replace(span.call.cost, note=None)),
        failure=span.failure and Failure(span.failure.type),
        input_preview=None,
        output_preview=None,
        details={name: value for name, value in span.bare_details.items() if name.startswith(_SHAPE)},
    )


class PersonalMask:
    """Its key is made up and never kept, so a placeholder says only that two values in one file are equal."""

    def __init__(self, bundle: ExportBundle) -> None:
        executions, key = bundle.manifest.executions, os.urandom(32)
        # An earlier release may have missed credentials that are found now.
        applied = {"financial"}.intersection(*(execution.mask_presets for execution in executions))
        self._bundle = bundle
        self._masker = SpanMasker(set(PRESETS) - applied, {}, lambda: key)
        exchanges = (one for found in bundle.recorded.exchanges.values() for one in found)
        self._lacks = {one.sent.span_id: why for one in exchanges if (why := self._why_unmaskable(one))}

    def _why_unmaskable(self, exchange: Exchange) -> str | None:
        """Of a response that the page would carry, with whatever is in it."""
        received = exchange.received
        if exchange.sent.api not in ("io.http", HTTP_API) or received is None or not received.body:
            return None
        content_type = received.headers.get("content-type", "")
        if _is_binary(received.body, content_type):
            return _BINARY_LACK
        return SPLIT_LACK if splits_a_secret(received.body, content_type, self.text) else None

    def text(self, text: str) -> str:
        return self._masker.text(text)

    def masked(self) -> ExportBundle:
        bundle, recorded = self._bundle, self._bundle.recorded
        # A replay masks each live request by these rules, so that it matches the one in the file.
        executions = [replace(execution, mask_presets=tuple(PRESETS)) for execution in bundle.manifest.executions]
        masked = Recorded(
            [changed(run, spans=list(map(self._span, run.spans))) for run in recorded.runs],
            {span_id: list(map(self._exchange, found)) for span_id, found in recorded.exchanges.items()},
            {span_id: self._description(one) for span_id, one in recorded.descriptions.items()},
            [self._masker.event(event, keeps_content=True) for event in recorded.events],
        )
        return changed(bundle, manifest=replace(bundle.manifest, executions=executions), recorded=masked)

    def _span(self, span: Span) -> Span:
        if span.is_command:
            span = replace(span, input_preview=span.input_preview and _HOME.sub("", span.input_preview))
        lack = self._lacks.get(span.span_id)
        mended = replace(
            span,
            name=(_whole_words(span.name) or "") if span.kind in SIDE_KINDS else span.name,
            failure=span.failure and replace(span.failure, message=_mended_error(span.failure.message)),
            input_preview=_whole_words(span.input_preview),
            output_preview=_whole_words(span.output_preview),
            details={**span.details, names.IO_LACK: lack} if lack else span.details,
        )
        return self._masker.span(mended, keeps_content=True)

    def _exchange(self, exchange: Exchange) -> Exchange:
        if exchange.sent.api == COMMAND_API:
            exchange = _without_home(exchange)
        elif exchange.sent.api == HTTP_API:
            exchange = _with_readable_body(exchange)
        url = _without_account(exchange.sent.url)
        host = urlsplit(url).netloc if "://" in url else ""
        if self.text(host) != host:  # a placeholder there would make the URL unreadable
            url = url.replace(host, "masked.invalid", 1)
        if (received := exchange.received) is not None:
            mended = replace(received, error_message=_mended_error(received.error_message))
            if exchange.sent.span_id in self._lacks:
                mended.body = None
            elif received.body and ((received.status or 0) >= 400 or b'"invokedModelId"' in received.body):
                mended.body = _without_account(received.body.decode("latin-1")).encode("latin-1")
            received = self._masker.received(mended, exchange.sent.api)
        return _MaskedExchange(exchange, self.text(url), received, self._masker)

    def _description(self, one: Description) -> Description:
        resource = {name: value for name, value in one.resource.items() if name.startswith(_KEPT_RESOURCES)}
        return Description(self.text(one.name), *map(self._masker.attributes, (one.attributes, resource)))


class _MaskedExchange(Exchange):
    """Masks its request when asked, since all of a long conversation's requests at once would fill the memory."""

    def __init__(self, original: Exchange, url: str, received: Received | None, masker: SpanMasker) -> None:
        super().__init__(replace(original.sent, url=url), received)
        self._original = original
        self._masker = masker

    def request(self) -> tuple[dict[str, bytes], list[bytes]] | None:
        return self._masker.request_of(self._original)


def _without_home(started: Exchange) -> Exchange:
    """A command's folder, and a path through someone's home, name that person. Neither is on another machine."""
    command = command_in((started.request() or ({}, []))[0])
    fields = {"command": to_json([_HOME.sub("", word) for word in command.words])} if command else {}
    return Exchange.of(replace(started.sent), None, fields, [])


def _with_readable_body(served: Exchange) -> Exchange:
    """Masking cannot see into Base64. A form keeps its text, and a placeholder for each binary file."""
    fields, _ = served.request() or ({}, [])
    if "base64" not in fields:
        return served
    request = http_request(fields)
    content_type = request.headers.get("content-type", "")
    fields = {name: value for name, value in fields.items() if not name.startswith("base64")}
    if boundary := form_boundary(content_type):
        parts = request.body.split(f"--{boundary}".encode(errors="replace"))
        fields["text"] = to_json(f"--{boundary}".join(map(_readable_part, parts)))
    elif (text := _as_text(request.body, content_type)) is not None:
        fields["text"] = to_json(text)
    else:
        fields["body_lack"] = to_json(_BINARY_LACK)
    return Exchange.of(replace(served.sent), served.received, fields, [])


def _readable_part(part: bytes) -> str:
    head, gap, content = part.partition(b"\r\n\r\n")
    described = (head + gap).decode(errors="replace")
    text = _as_text(content, described.lower().partition("content-type:")[2].lstrip())
    return described + ("[masked:file]\r\n" if text is None else text)


def _as_text(body: bytes, content_type: str) -> str | None:
    try:
        return None if _is_binary(body, content_type) else body.decode()
    except UnicodeDecodeError:
        return None


def _is_binary(body: bytes, content_type: str) -> bool:
    return content_type.startswith(("audio/", "image/", "video/")) or b"\0" in body or body.startswith(b"%PDF")


def _without_account(text: str) -> str:
    """Bedrock's URLs, errors and routers name an AWS account in an ARN. Zeros keep it one, and a replay ignores it."""
    return _AWS_ACCOUNT.sub(r"\g<1>000000000000", text)


def _mended_error(message: str | None) -> str | None:
    return _whole_words(message and _without_account(message))


def _whole_words(text: str | None) -> str | None:
    """A preview says where it was cut, and an error's message just ends at its limit."""
    if text and (text.endswith("…") or len(text) == MAX_MESSAGE_CHARS):
        return text[:-_MOST_TORN] + _TORN_END.sub("…", text[-_MOST_TORN:], count=1)
    return text


def masked_values(lines: Iterable[str]) -> Counter[str]:
    """How many different values of each kind have a placeholder in them."""
    return Counter(found.split(":")[1] for found in {found for line in lines for found in PLACEHOLDER.findall(line)})
