"""The shop's tools as plain functions, for the frameworks that take those."""

from shop import ran, status_of

import lumen_otel


def lookup(order: int) -> str:
    ran("lookup")
    return status_of(order)


@lumen_otel.tool
async def refund(order: int) -> str:
    ran("refund")
    return "refunded"


def wipe() -> str:
    ran("wipe")
