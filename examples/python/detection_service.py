"""An HTTP service that turns a YOLO head into detections. All its threads share one kiln client.

POST /detect?iou=0.45&score=0.25 takes the head, [4 + classes, N] with boxes as centre and size, as raw
little-endian float32, and answers in JSON. A service with its own network would run that first.
"""

import argparse
import json
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import numpy as np
from numpy.typing import NDArray

import kiln

MAX_BODY_BYTES = 16 << 20
MAX_DETECTIONS = 300


def detect(head: NDArray[np.float32], iou: float, score: float) -> list[dict[str, Any]]:
    found = kiln.default_client().nms(
        head[:4].T,
        head[4:].T,
        iou,
        score_threshold=score,
        box_format="cxcywh",
        best_class=True,
        max_total=MAX_DETECTIONS,
    )
    columns = head[:4].T[found.indices].tolist(), found.classes.tolist(), found.scores.tolist()
    return [dict(zip(("box", "class", "score"), row, strict=True)) for row in zip(*columns, strict=True)]


class Service(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, address: tuple[str, int], classes: int) -> None:
        super().__init__(address, Handler)
        self.head_rows = 4 + classes


class Handler(BaseHTTPRequestHandler):
    server: Service
    timeout = 10

    def do_POST(self) -> None:
        url = urlsplit(self.path)
        if url.path != "/detect":
            return self.reply(HTTPStatus.NOT_FOUND, error="the only path is /detect")
        query = dict(parse_qsl(url.query))
        try:
            iou, score = float(query.get("iou", 0.45)), float(query.get("score", 0.25))
            self.reply(HTTPStatus.OK, detections=detect(self.read_head(), iou, score))
        except (ValueError, kiln.BadArgument) as error:
            self.reply(HTTPStatus.BAD_REQUEST, error=str(error))
        except kiln.KilnError as error:
            self.reply(HTTPStatus.SERVICE_UNAVAILABLE, error=str(error))

    def read_head(self) -> NDArray[np.float32]:
        size, rows = int(self.headers.get("Content-Length", 0)), self.server.head_rows
        if not 0 < size <= MAX_BODY_BYTES:
            raise ValueError(f"the body has {size} bytes; expected 1 to {MAX_BODY_BYTES}")
        body = self.rfile.read(size)
        if len(body) != size or size % (4 * rows):
            raise ValueError(f"the body has {len(body)} bytes; expected [{rows}, N] float32")
        return np.frombuffer(body, "<f4").reshape(rows, -1)

    def reply(self, status: HTTPStatus, **content: Any) -> None:
        body = json.dumps(content, allow_nan=False).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--host", default="127.0.0.1", help="default: loopback, as nothing checks who calls")
    parser.add_argument("--port", type=int, default=8080, help="0 takes a free one")
    parser.add_argument("--classes", type=int, default=80)
    arguments = parser.parse_args()
    with Service((arguments.host, arguments.port), arguments.classes) as service, suppress(KeyboardInterrupt):
        host, port = service.socket.getsockname()
        print(f"http://{host}:{port}/detect", flush=True)
        service.serve_forever()


if __name__ == "__main__":
    main()
