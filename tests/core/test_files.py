"""A file that is replaced stays what it was to its owner."""

import os
import stat

import pytest

from minigraph.core.files import replacing

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs links and permissions")


def write(path):
    with replacing(path) as file:
        file.write(b"new")
        return stat.S_IMODE(os.fstat(file.fileno()).st_mode)


@pytest.mark.parametrize("mode", [0o600, 0o664, 0o444])
def test_the_permissions_stay_even_while_it_is_written(tmp_path, mode):
    (path := tmp_path / "file").touch()
    path.chmod(mode)
    assert write(path) == stat.S_IMODE(path.stat().st_mode) == mode


def test_the_owner_and_the_group_stay(tmp_path):
    if os.geteuid():
        pytest.skip("only root may give a file away")
    (path := tmp_path / "file").touch()
    os.chown(path, 1234, 4321)
    write(path)
    assert (path.stat().st_uid, path.stat().st_gid) == (1234, 4321)


def test_a_new_file_has_the_usual_permissions(tmp_path):
    (usual := tmp_path / "usual").touch()
    assert write(tmp_path / "file") == stat.S_IMODE(usual.stat().st_mode)


@pytest.mark.parametrize("exists", [False, True])
def test_a_link_stays_and_what_it_points_to_is_written(tmp_path, exists):
    (target := tmp_path / "disk" / "file").parent.mkdir()
    if exists:
        target.write_bytes(b"old")
    (link := tmp_path / "link").symlink_to("disk/file")
    write(link)
    assert link.is_symlink() and target.read_bytes() == b"new"
    assert os.listdir(target.parent) == ["file"]


def test_a_link_to_what_is_no_regular_file_is_refused(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    (link := tmp_path / "link").symlink_to(pipe)
    with pytest.raises(OSError, match=r"Not a regular file.*link"):
        write(link)
    assert pipe.is_fifo()
