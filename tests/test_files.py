import os
import time

import pytest

from olcl_gym.errors import OlclError
from olcl_gym.files import locked, writing


def test_a_write_that_fails_leaves_the_earlier_file_and_nothing_else(tmp_path):
    (file := tmp_path / "a.txt").write_text("earlier")
    with pytest.raises(OlclError, match=r"Cannot write .*a\.txt: full"), writing(file) as stream:
        stream.write(b"half")
        raise OSError(0, "full")
    assert list(tmp_path.iterdir()) == [file] and file.read_text() == "earlier"


def test_two_writers_of_one_file_do_not_mix(tmp_path):
    with writing(tmp_path / "a") as first, writing(tmp_path / "a") as second:
        first.write(b"first")
        second.write(b"the second")
    assert (tmp_path / "a").read_bytes() == b"first"


def test_writing_removes_what_a_kill_left_long_ago(tmp_path):
    old, recent, mine = (
        tmp_path / name for name in (".a.0123abcd.unfinished", ".b.0123abcd.unfinished", "c")
    )
    for file, days in (old, 2), (recent, 0), (mine, 2):
        file.touch()
        os.utime(file, (time.time() - days * 86_400,) * 2)
    with writing(tmp_path / "d"):
        pass
    assert not old.exists() and recent.exists() and mine.exists()


def test_a_lock_keeps_others_out_and_removes_what_a_kill_left_of_its_file(tmp_path):
    own, other = tmp_path / ".a.olcl.0123abcd.unfinished", tmp_path / ".b.olcl.0123abcd.unfinished"
    own.touch()
    other.touch()
    with locked(tmp_path / "lock", tmp_path / "a.olcl"):
        assert not own.exists() and other.exists()
        with (
            pytest.raises(OlclError, match="Another process"),
            locked(tmp_path / "lock", tmp_path / "a.olcl"),
        ):
            pass
