"""The clients: of a daemon, blocking or for asyncio, and embedded."""

from __future__ import annotations

import functools
import inspect
import math
import operator
import os
import threading
import weakref
from collections.abc import Callable, Coroutine, Sequence
from typing import TYPE_CHECKING, Any, Concatenate, Literal, ParamSpec, Self, TypeVar

import numpy as np

from kiln import _methods
from kiln._arguments import stored_numpy
from kiln._dtypes import STORAGE, Tensor, as_numpy, as_torch, loaded_torch, torch_names
from kiln._embedded import BACKENDS, MAX_THREADS, EmbeddedSession
from kiln._native import RemoteLink
from kiln._request import Request
from kiln._session import Session, Settings
from kiln._waiting import acquire_by, run_async
from kiln.errors import BadArgument

if TYPE_CHECKING:
    import asyncio

P = ParamSpec("P")
T = TypeVar("T")

FOREVER_MS, MAX_MS = -1, 2**31 - 1


def _describe(method: Any, prepare: Callable[..., Any]) -> None:
    """Gives a client's method the signature and docstring of `prepare`, for help() and editors."""
    functools.update_wrapper(method, prepare)
    signature = inspect.signature(prepare)
    own = inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY)
    method.__signature__ = signature.replace(
        parameters=[own, *signature.parameters.values()],
        return_annotation=signature.return_annotation[len("Invocation[") : -1],
    )


def _blocking(prepare: Callable[P, _methods.Invocation[T]]) -> Callable[Concatenate[Client, P], T]:
    def method(self: Client, /, *arguments: P.args, **keywords: P.kwargs) -> T:
        name, parameters, out, make = prepare(*arguments, **keywords)
        return make(self._session.call(name, parameters, out))

    _describe(method, prepare)
    return method


def _awaitable(
    prepare: Callable[P, _methods.Invocation[T]],
) -> Callable[Concatenate[AsyncClient, P], Coroutine[Any, Any, T]]:
    async def method(self: AsyncClient, /, *arguments: P.args, **keywords: P.kwargs) -> T:
        name, parameters, out, make = prepare(*arguments, **keywords)
        request, semaphore = Request(name, parameters, out), self._semaphore()
        deadline = self._session.deadline_of(request)
        await acquire_by(semaphore, deadline)
        try:
            return make(await run_async(self._session.steps(request, deadline)))
        finally:
            semaphore.release()

    _describe(method, prepare)
    return method


def _whole_ms(milliseconds: float | None) -> int:
    return FOREVER_MS if milliseconds is None or milliseconds > MAX_MS else math.ceil(milliseconds)


class _BaseClient:
    _session: Any
    _SPIN_US: float

    def __init__(
        self,
        path: str | bytes | os.PathLike[str] | None = None,
        *,
        timeout_ms: float | None = 60_000,
        connect_ms: float | None = 0,
        reconnect_ms: float | None = 5_000,
        spin_us: float | None = None,
        inline_bytes: int = 32 << 10,
        pool_bytes: int = 1 << 30,
        connections: int = 16,
    ) -> None:
        """Connects at the first call. A time of None in milliseconds is for ever."""
        options = {name: value for name, value in locals().items() if name not in ("self", "path")}
        for name, value in options.items():
            minimum = 1 if name == "connections" else 0
            if value is not None and not value >= minimum:
                raise BadArgument(f"{name}: found {value}, expected at least {minimum}")
        if path is not None and (not (path := os.fsencode(path)) or b"\0" in path):
            raise BadArgument(f"path: found {path!r}, expected a socket's path or None")
        spin_us = min(self._SPIN_US if spin_us is None else spin_us, MAX_MS)
        model = RemoteLink(path, _whole_ms(connect_ms), _whole_ms(reconnect_ms), math.ceil(spin_us))
        settings = Settings(
            timeout=math.inf if timeout_ms is None else timeout_ms / 1000,
            resends=reconnect_ms != 0,
            spin=spin_us / 1e6,
            inline_bytes=inline_bytes,
            pool_bytes=pool_bytes,
            connections=connections,
        )
        self._open(Session(model, settings))

    def _open(self, session: Session | EmbeddedSession) -> None:
        self._session = session
        self._per_thread = threading.local()
        self._close = weakref.finalize(self, self._session.close)
        self._close.atexit = False  # other exit handlers may still call

    @property
    def path(self) -> str | None:
        """The daemon's socket, or None for an embedded client."""
        path: str | None = self._session.path
        return path

    def empty(self, shape: int | Sequence[int], dtype: Any = np.float32) -> Tensor:
        """An array in a region, which the daemon reads and writes in place, as it does its views.

        A torch dtype gives a torch tensor; a NumPy dtype, or a name such as "bf16", a NumPy array.
        """
        lengths = tuple(map(operator.index, (shape,) if isinstance(shape, (int, np.integer)) else shape))
        torch = loaded_torch()
        for_torch = torch is not None and isinstance(dtype, torch.dtype)
        if for_torch:
            name = torch_names().get(dtype)
        else:
            name = (
                dtype if isinstance(dtype, str) and dtype in STORAGE else stored_numpy(np.empty(0, dtype))[1]
            )
        if name is None:
            raise BadArgument(f"dtype: found {dtype}, expected f16, bf16, f32, f64, i32, i64 or u8")
        if min(lengths, default=0) < 0:
            raise BadArgument(f"shape: found {lengths}, expected no negative length")
        size = math.prod(lengths) * STORAGE[name].itemsize
        array, _, _ = self._session.heap.allocate(size, lengths, STORAGE[name], None)
        return as_torch(array, name) if for_torch else as_numpy(array, name)

    def close(self) -> None:
        """Calls in flight still finish, and arrays stay valid."""
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"kiln.{type(self).__name__}({self.path!r})"


class Client(_BaseClient):
    """Calls kilnd and waits for the result. Threads may share it, and a forked child may go on using it."""

    _SPIN_US = 500

    call = _blocking(_methods.call)
    nms = _blocking(_methods.nms)
    masks = _blocking(_methods.masks)
    ctc_loss = _blocking(_methods.ctc_loss)
    ctc_align = _blocking(_methods.ctc_align)
    ctc_decode = _blocking(_methods.ctc_decode)
    rnnt_loss = _blocking(_methods.rnnt_loss)
    rnnt_gradient = _blocking(_methods.rnnt_gradient)
    rnnt_simple_loss = _blocking(_methods.rnnt_simple_loss)
    rnnt_prune_starts = _blocking(_methods.rnnt_prune_starts)
    tdt_loss = _blocking(_methods.tdt_loss)
    radon = _blocking(_methods.radon)
    backproject = _blocking(_methods.backproject)
    fbp = _blocking(_methods.fbp)
    fbp_adjoint = _blocking(_methods.fbp_adjoint)
    conv2d = _blocking(_methods.conv2d)
    conv2d_backward = _blocking(_methods.conv2d_backward)
    info = _blocking(_methods.info)
    stats = _blocking(_methods.stats)
    metrics = _blocking(_methods.metrics)
    health = _blocking(_methods.health)
    tuning = _blocking(_methods.tuning)

    def synchronize(self) -> None:
        """Waits for the GPUs in use, and raises the error that one has found in an enqueued call's data."""
        self._session.synchronize()


class _EmbeddedClient(Client):
    def __init__(self, backend: str | None, threads: int | None) -> None:
        self._open(EmbeddedSession(backend, threads))

    def __repr__(self) -> str:
        return "kiln.embedded()"


def embedded(*, backend: Literal["cpu", "cuda"] | None = None, threads: int | None = None) -> Client:
    """A client whose calls run in this process, where their tensors lie.

    `backend` is for calls that name none and have no tensor on a GPU. A call on the CPU uses up to `threads`
    threads: by default PyTorch's number for its tensors, and otherwise this thread's cores, up to 16.
    """
    if backend not in BACKENDS:
        raise BadArgument(f'backend: found {backend!r}, expected "cpu", "cuda" or None')
    if threads is not None and not 1 <= operator.index(threads) <= MAX_THREADS:
        raise BadArgument(f"threads: found {threads}, expected 1 to {MAX_THREADS}")
    return _EmbeddedClient(backend, threads and operator.index(threads))


class AsyncClient(_BaseClient):
    """The same calls as coroutines. Cancelling the task cancels the request in the daemon."""

    _SPIN_US = 50  # polling holds up the event loop

    call = _awaitable(_methods.call)
    nms = _awaitable(_methods.nms)
    masks = _awaitable(_methods.masks)
    ctc_loss = _awaitable(_methods.ctc_loss)
    ctc_align = _awaitable(_methods.ctc_align)
    ctc_decode = _awaitable(_methods.ctc_decode)
    rnnt_loss = _awaitable(_methods.rnnt_loss)
    rnnt_gradient = _awaitable(_methods.rnnt_gradient)
    rnnt_simple_loss = _awaitable(_methods.rnnt_simple_loss)
    rnnt_prune_starts = _awaitable(_methods.rnnt_prune_starts)
    tdt_loss = _awaitable(_methods.tdt_loss)
    radon = _awaitable(_methods.radon)
    backproject = _awaitable(_methods.backproject)
    fbp = _awaitable(_methods.fbp)
    fbp_adjoint = _awaitable(_methods.fbp_adjoint)
    conv2d = _awaitable(_methods.conv2d)
    conv2d_backward = _awaitable(_methods.conv2d_backward)
    info = _awaitable(_methods.info)
    stats = _awaitable(_methods.stats)
    metrics = _awaitable(_methods.metrics)
    health = _awaitable(_methods.health)
    tuning = _awaitable(_methods.tuning)

    def _semaphore(self) -> asyncio.Semaphore:
        """A semaphore serves one event loop, and the client may outlive that."""
        import asyncio

        loop, state = asyncio.get_running_loop(), self._per_thread
        if getattr(state, "loop", None) is not loop:
            state.loop, state.semaphore = loop, asyncio.Semaphore(self._session.settings.connections)
        semaphore: asyncio.Semaphore = state.semaphore
        return semaphore

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()
