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
from lumen_otel.core.model import attributes as names
from lumen_otel.core.model.run import MAX_MESSAGE_CHARS, SIDE_KINDS, Failure, Labels, Span
from lumen_otel.core.model.values import to_json
from lumen_otel.core.redaction import PLACEHOLDER, PRESETS
from lumen_otel.sources.ingest.mask import SpanMasker
from lumen_otel.storage.journal.exchanges import Description, Exchange
from lumen_otel.storage.journal.records import Received
from lumen_otel.storage.otlp.bundle.recorded import Recorded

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
        self._binary = {span_id for span_id, found in bundle.recorded.exchanges.items() if any(map(_is_binary, found))}
        self._masker = SpanMasker(set(PRESETS) - applied, {}, lambda: key)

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
        mended = replace(
            span,
            name=(_whole_words(span.name) or "") if span.kind in SIDE_KINDS else span.name,
            failure=span.failure and replace(span.failure, message=_mended_error(span.failure.message)),
            input_preview=_whole_words(span.input_preview),
            output_preview=_whole_words(span.output_preview),
            details={**span.details, names.IO_LACK: _BINARY_LACK} if span.span_id in self._binary else span.details,
        )
        return self._masker.span(mended, keeps_content=True)

    def _exchange(self, exchange: Exchange) -> Exchange:
        if exchange.sent.api == "input.command":
            exchange = _without_home(exchange)
        url = _without_account(exchange.sent.url)
        host = urlsplit(url).netloc if "://" in url else ""
        if self.text(host) != host:  # a placeholder there would make the URL unreadable
            url = url.replace(host, "masked.invalid", 1)
        if (received := exchange.received) is not None:
            mended = replace(received, error_message=_mended_error(received.error_message))
            if _is_binary(exchange):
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


def _is_binary(exchange: Exchange) -> bool:
    """A download that masking cannot read, and that the page would carry without showing it."""
    received = exchange.received
    if exchange.sent.api != "io.http" or received is None or not received.body:
        return False
    is_media = received.headers.get("content-type", "").startswith(("audio/", "image/", "video/"))
    return is_media or b"\0" in received.body or received.body.startswith(b"%PDF")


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
