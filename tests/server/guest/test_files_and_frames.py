from hypothesis import given
from hypothesis import strategies as st

from portside_server.guest import frames, logfile, spool

FRAMES = st.tuples(st.binary(min_size=1, max_size=1), st.integers(0, 2**64 - 1), st.binary())


@given(st.lists(FRAMES), st.integers(1, 40))
def test_frames_come_out_as_they_went_in_however_they_are_cut(sent, size):
    data, buffer, received = b"".join(frames.pack(*frame) for frame in sent), bytearray(), []
    for start in range(0, len(data), size):
        buffer += data[start : start + size]
        received += frames.unpack(buffer)
    assert (received, buffer) == (sent, b"")


def test_the_frames_layout_is_what_keepers_already_running_expect():
    assert frames.pack(frames.INPUT, 258, b"hi") == b"I\0\0\0\0\0\0\1\2\0\0\0\2hi"


def test_the_spool_reads_back_across_segments_and_trims_only_what_is_committed(tmp_path):
    written, folder = spool.Spool(str(tmp_path)), str(tmp_path)
    for letter in (b"a", b"b", b"c"):
        assert written.append(letter * spool.SEGMENT_SIZE) == spool.SEGMENT_SIZE
    spool.trim(folder, 2 * spool.SEGMENT_SIZE - 1)
    found = [spool.read(folder, n * spool.SEGMENT_SIZE - 1, 1) for n in (1, 2, 3)]
    assert found == [b"", b"b", b"c"]
    assert spool.read(folder, written.end, 1) == b""


def test_an_agents_log_keeps_one_older_file_and_its_tail_spans_both(tmp_path):
    path = str(tmp_path / "agent.log")
    for data in (b"a" * logfile.MAX_SIZE + b"a", b"b" * logfile.MAX_SIZE + b"b", b"new"):
        logfile.append(path, data)
    assert sorted(each.name for each in tmp_path.iterdir()) == ["agent.log", "agent.log.1"]
    assert logfile.tail(path, 5) == "bbnew"
    assert logfile.tail(path, 2) == "ew"


def test_a_log_that_cannot_be_written_is_no_error(tmp_path):
    path = str(tmp_path / "gone" / "agent.log")
    logfile.append(path, b"words")
    assert logfile.tail(path, 100) == ""
