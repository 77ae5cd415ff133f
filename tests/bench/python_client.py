"""kiln's time from the few lines of Python and msgpack that anyone would write."""

import msgpack
import numpy as np

from tests.bench.timing import Sampler, sampler_of
from tests.support.compare import assert_same
from tests.support.errors import KilnError
from tests.support.tensors import DTYPES, Request, Result
from tests.support.wire import Connection


def python_sampler(connection: Connection, request: Request, expected: Result) -> Sampler:
    packer, unpacker = msgpack.Packer(), msgpack.Unpacker()
    described = request | {name: connection.describe(request[name]) for name in ("boxes", "scores")}
    inline = [name for name in ("boxes", "scores") if "data" in described[name]]
    buffer = memoryview(bytearray(1 << 20))

    def call() -> Result:
        for name in inline:
            described[name]["data"] = request[name].tobytes()
        connection.socket.sendall(packer.pack([0, 0, "nms", [described]]))
        while size := connection.socket.recv_into(buffer):
            unpacker.feed(buffer[:size])
            for _, _, error, result in unpacker:
                if error:
                    raise KilnError(error["code"], error["message"])
                return {name: np.frombuffer(t["data"], DTYPES[t["dtype"]]) for name, t in result.items()}
        raise ConnectionError("the daemon closed the connection")

    return sampler_of(call, lambda result: assert_same(result, expected))
