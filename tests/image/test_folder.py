import pickle
import subprocess
import sys

import pytest

import aiodata as ad
from aiodata.image import Folder


def fill(root, *paths):
    for path in paths:
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(path)
    return root


def test_classes_and_images_are_sorted(tmp_path):
    fill(tmp_path, "dog/b.webp", "dog/a/deep.png", "cat/_DSC1.JPEG", "cow/notes.txt", "README")
    fill(tmp_path, ".ipynb_checkpoints/a.jpg", "cat/._DSC1.JPEG", "__MACOSX/cat/a.jpg")
    folder = Folder(tmp_path)
    assert folder.classes == ["cat", "cow", "dog"]
    expected = [(b"cat/_DSC1.JPEG", 0), (b"dog/a/deep.png", 2), (b"dog/b.webp", 2)]
    assert list(folder) == list(ad.Dataset.from_indexable(folder)) == expected
    assert (len(folder), folder[-1], folder.labels) == (3, expected[-1], (0, 2, 2))


@pytest.mark.parametrize("other", ["cat/c.heic", "stray.jpg"])
def test_images_are_left_out_only_on_request(tmp_path, other):
    assert Folder(fill(tmp_path, "cat/a.jpg", "cat/b.bmp")).paths == ("cat/a.jpg", "cat/b.bmp")
    with pytest.raises(ad.InvalidArgumentError, match=f"such as {other}.*Pass suffixes="):
        Folder(fill(tmp_path, other))
    assert Folder(tmp_path, suffixes=[".jpg", ".BMP"]).paths == ("cat/a.jpg", "cat/b.bmp")


def test_a_folder_without_classes(tmp_path):
    with pytest.raises(FileNotFoundError, match="must lie in its class's folder"):
        Folder(fill(tmp_path, "a.jpg"))
    with pytest.raises(FileNotFoundError):
        Folder(tmp_path / "absent")


def test_links_are_followed_unless_they_loop(tmp_path):
    fill(tmp_path, "store/a.jpg", "train/cat/b.jpg")
    (tmp_path / "train/dog").symlink_to(tmp_path / "store")
    assert Folder(tmp_path / "train").paths == ("cat/b.jpg", "dog/a.jpg")
    (tmp_path / "train/cat/all").symlink_to(tmp_path / "train")
    with pytest.raises(ad.InvalidArgumentError, match="cat/all is a link"):
        Folder(tmp_path / "train")


def test_it_travels_to_a_worker_in_another_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(fill(tmp_path, "cat/a.jpg"))
    pickled = pickle.dumps(Folder("."))
    monkeypatch.chdir("/")
    assert pickle.loads(pickled)[0] == (b"cat/a.jpg", 0)


def test_a_state_opens_on_a_moved_folder_and_not_on_other_images(tmp_path):
    def images(name, *paths):
        return ad.Dataset.from_indexable(Folder(fill(tmp_path / name, *paths)))

    with images("first", "cat/a.jpg", "dog/b.jpg").open() as stream:
        next(stream)
        state = stream.state()
    assert list(images("moved", "cat/a.jpg", "dog/b.jpg").open(state=state)) == [(b"dog/b.jpg", 1)]
    with pytest.raises(ad.StateError):
        images("other", "cat/a.jpg", "dog/c.jpg").open(state=state)


def test_without_pillow_the_import_says_what_to_install():
    script = "import sys; sys.modules['PIL'] = None; import aiodata.image"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "pip install pillow" in done.stderr
