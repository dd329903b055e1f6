"""A DNS server for the host."""

import contextlib
import socket
import struct
import threading

ADDRESS = "127.0.0.9"


@contextlib.contextmanager
def serving_names(write_file, find):
    """find(name, type) returns the data of each record."""
    def serve():
        while (received := listener.recvfrom(512))[0]:
            query, peer = received
            labels, at = [], 12
            while query[at]:
                labels.append(query[at + 1:at + 1 + query[at]].decode())
                at += 1 + query[at]
            kind = query[at + 2]
            found = find(".".join(labels), kind)
            records = b"".join(struct.pack("!3HIH", 0xc00c, kind, 1, 0, len(data)) + data for data in found)
            header = query[:2] + struct.pack("!5H", 0x8180, 1, len(found), 0, 0)
            listener.sendto(header + query[12:at + 5] + records, peer)

    write_file("/etc/resolv.conf", f"nameserver {ADDRESS}\n")
    with socket.socket(type=socket.SOCK_DGRAM) as listener:
        listener.bind((ADDRESS, 53))
        thread = threading.Thread(target=serve)
        thread.start()
        yield
        listener.sendto(b"", (ADDRESS, 53))
        thread.join()
