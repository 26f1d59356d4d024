"""Serve one stand-in on loopback, print its URL as a JSON line, and clean up when stdin closes."""

import argparse
import json
import signal
import sys
import threading

from .daytona import Daytona
from .e2b import E2B
from .web import Server


def main() -> None:
    parser = argparse.ArgumentParser(prog="standins", description=__doc__)
    parser.add_argument("vendor", choices=["e2b", "daytona"])
    parser.add_argument("--api-key", required=True, help="the only key that the control plane accepts")
    parser.add_argument(
        "--internet-port",
        type=int,
        action="append",
        default=[],
        help="a port on the host's loopback that sandboxes see while egress is allowed",
    )
    args = parser.parse_args()

    server = Server()
    vendor = E2B if args.vendor == "e2b" else Daytona
    cloud = vendor(server.url, args.api_key, args.internet_port)
    server.app = cloud.serve
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    threading.Thread(target=server.serve_forever, daemon=True).start()
    try:
        print(json.dumps({"url": server.url}), flush=True)
        sys.stdin.buffer.read()
    finally:
        cloud.close()


if __name__ == "__main__":
    main()
