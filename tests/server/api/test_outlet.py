import pytest
from websockets.protocol import Protocol, Side

from portside_server.api.outlet import Outlet


class Wire:
    def __init__(self):
        self.reader = Protocol(Side.CLIENT)
        self.write = self.reader.receive_data

    def is_closing(self):
        return False


@pytest.mark.parametrize("size", [0, 125, 126, 65535, 65536])
def test_the_websockets_library_reads_its_frames(size):
    outlet = Outlet()
    outlet.transport = wire = Wire()
    outlet.send_bytes(b"\xff" * size)
    outlet.send_texts([b"a" * size, b"b"])
    heard = [(each.opcode.name, each.fin, each.data) for each in wire.reader.events_received()]
    assert heard == [
        ("BINARY", True, b"\xff" * size),
        ("TEXT", True, b"a" * size),
        ("TEXT", True, b"b"),
    ]
