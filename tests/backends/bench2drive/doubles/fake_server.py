"""Plays CARLA's process: it opens the RPC port on loopback, and answers each tick with one byte."""

import socketserver
import sys


class Echo(socketserver.BaseRequestHandler):
    def handle(self):
        while self.request.recv(1):
            self.request.sendall(b".")


if __name__ == "__main__":
    port = next(int(flag.split("=")[1]) for flag in sys.argv if flag.startswith("-carla-rpc-port="))
    socketserver.ThreadingTCPServer(("127.0.0.1", port), Echo).serve_forever()
