"""A client to be killed: it keeps the daemon at work on its GPU memory, and says when that has begun."""

import sys
from pathlib import Path

from tests.support.arena import bytes_for
from tests.support.gpu import gpu_of
from tests.support.scenes import scene
from tests.support.wire import Connection


def main(socket_path: Path) -> None:
    with gpu_of(socket_path) as gpu, Connection(socket_path) as connection:
        writing = scene() | {"max_total": 100, "padded": True}
        block = gpu.allocate(bytes_for(gpu.long_request(), writing) + (1 << 16))
        connection.map_cuda(block)
        reading, writing = block.place(gpu.long_request()), block.place(writing)
        writing["out"] = block.outputs_like(connection.nms(writing))

        connection.submit("nms", reading)
        connection.nms(writing)
        connection.submit_all("nms", [writing] * 8)
        print("working", flush=True)
        while True:
            connection.submit("nms", writing)
            connection.receive().unwrap()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
