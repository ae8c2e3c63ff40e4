"""Connections that ask for nothing must not keep others out."""

import asyncio
import time

from uvicorn.protocols.http.h11_impl import H11Protocol

MOST_CONNECTIONS = 512  # Well under the usual limit of 1,024 open files.
IDLE_SECONDS = 30


class Connection(H11Protocol):
    """uvicorn waits for a request's head for ever. This closes a connection that is idle too long, or idlest."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.idle_since = time.monotonic()
        self._watch = self.loop.call_later(IDLE_SECONDS, self._close_if_idle)
        if len(self.connections) > MOST_CONNECTIONS:
            idle = [other for other in self.connections if isinstance(other, Connection) and other.is_idle]
            min(idle, key=lambda other: other.idle_since).transport.abort()

    @property
    def is_idle(self) -> bool:
        return not self.transport.is_closing() and (self.cycle is None or self.cycle.response_complete)

    def _close_if_idle(self) -> None:
        if self.is_idle and time.monotonic() - self.idle_since >= IDLE_SECONDS - 1:
            self.transport.close()
        self._watch = self.loop.call_later(IDLE_SECONDS / 4, self._close_if_idle)

    def on_response_complete(self) -> None:
        self.idle_since = time.monotonic()
        super().on_response_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        self._watch.cancel()
        super().connection_lost(exc)
