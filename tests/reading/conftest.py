import pytest

from lightkern.text.files import lines, reader


@pytest.fixture
def saved(tmp_path):
    def save(content, name="data.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return save


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(lines, "BLOCK_BYTES", 151)
    monkeypatch.setattr(reader, "_BATCH_LENGTH", 300)
