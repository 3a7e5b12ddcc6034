"""Local paths are literal, and s3:// is the only URL scheme."""

import re
import shutil
from pathlib import Path

import pytest

import simyard
from simyard.store import StorePath
from simyard.targets import load_target
from tests.support.training import read_directory_files, run_training

NAMES = ["exp::1", "a*", "a[0]", "a?b=1", "a#b", "a%20b", "~", "~root", "file:a", "$HOME", "a.gz"]
URLS = ["memory://x", "file:///tmp/x", "gs://b/x", "simplecache::s3://b/x", "S3://b/x"]


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))


@pytest.mark.parametrize("name", NAMES)
def test_local_path_is_literal(tmp_path, name):
    Path("a0").write_bytes(b"matches the patterns")
    file = StorePath.from_location(f"{name}/{name}")
    file.write(b"content")
    assert (tmp_path / name / name).read_bytes() == file.read() == b"content"
    assert StorePath.from_location(name).list_names() == [name]
    file.remove()
    assert list(read_directory_files(tmp_path)) == [tmp_path / "a0"]


def test_run_with_special_characters_stays_in_its_directory(tmp_path):
    name = "~/exp::1 [a]*?#%41"
    run_training(name, steps=1)
    entries = {
        path.relative_to(tmp_path / name).parts[0] for path in read_directory_files(tmp_path)
    }
    assert entries - {".lock"} == {
        "run.json",
        "history.json",
        "metrics.json",
        "checkpoints",
        "tensorboard",
    }
    assert load_target(name, None, {}).name == f"{tmp_path}/{name}/checkpoints/000001.safetensors"


def test_parent_of_symlink_is_the_parent_of_its_target(tmp_path):
    (tmp_path / "a/b").mkdir(parents=True)
    Path("link").symlink_to("a/b")
    assert StorePath.from_location("link/../c").local == tmp_path / "a/c"


@pytest.mark.parametrize("url", URLS)
def test_unsupported_url_is_refused(url):
    for locate in (StorePath.from_location, StorePath.from_location("store").resolve_inside):
        with pytest.raises(simyard.OptionError, match=re.escape(url)):
            locate(url)


@pytest.mark.parametrize("location", ["", "a\0b", "s3://", "s3://bucket/a?versionId=1"])
def test_invalid_location_is_refused(location):
    with pytest.raises(simyard.OptionError):
        StorePath.from_location(location)


@pytest.mark.parametrize("entry", ["evaluations", "checkpoints/a", "report.html"])
def test_entry_of_another_run_cannot_become_a_run(trained_run_directory, entry):
    shutil.copytree(trained_run_directory, "outer")
    with pytest.raises(simyard.OptionError, match=entry.partition("/")[0]):
        run_training(f"outer/{entry}")
    assert not Path("outer", entry).exists()
