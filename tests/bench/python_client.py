"""kiln's time from the few lines of Python and msgpack that anyone would write."""

from collections.abc import Callable
from typing import Any

import msgpack
import numpy as np

from tests.bench.timing import Sampler, sampler_of
from tests.support.compare import assert_same
from tests.support.errors import KilnError
from tests.support.tensors import DTYPES, Array, Request, Result
from tests.support.wire import Connection


def plain_caller(connection: Connection) -> Callable[[str, Request], dict[str, Any]]:
    """Its function takes a method and described parameters, and gives the reply's result."""
    packer, unpacker = msgpack.Packer(), msgpack.Unpacker()
    buffer = memoryview(bytearray(1 << 20))

    def call(method: str, parameters: Request) -> dict[str, Any]:
        connection.socket.sendall(packer.pack([0, 0, method, [parameters]]))
        while size := connection.socket.recv_into(buffer):
            unpacker.feed(buffer[:size])
            for _, _, error, result in unpacker:
                if error:
                    raise KilnError(error["code"], error["message"])
                return dict(result)
        raise ConnectionError("the daemon closed the connection")

    return call


def values_of(inline: dict[str, Any]) -> Array:
    return np.frombuffer(inline["data"], DTYPES[inline["dtype"]])


def python_sampler(connection: Connection, request: Request, expected: Result) -> Sampler:
    send = plain_caller(connection)
    described = request | {name: connection.describe(request[name]) for name in ("boxes", "scores")}
    inline = [name for name in ("boxes", "scores") if "data" in described[name]]

    def call() -> Result:
        for name in inline:
            described[name]["data"] = request[name].tobytes()
        return {name: values_of(tensor) for name, tensor in send("nms", described).items()}

    return sampler_of(call, lambda result: assert_same(result, expected))
