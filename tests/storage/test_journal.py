import numpy as np

from svmselect.storage.journal import Journal


def append_values(journal, tag, values):
    for value in values:
        journal.append(tag, {"value": np.array(value)})


def read_values(path, tag):
    with Journal(path, read_only=True) as journal:
        return [arrays["value"].item() for arrays in journal.replay_records(tag)]


def test_truncated_journal_replays_its_complete_records(tmp_path):
    path = tmp_path / "journal"
    with Journal(path) as journal:
        append_values(journal, 7, [0, 1])
    content = path.read_bytes()
    for length in range(len(content) + 1):
        path.write_bytes(content[:length])
        assert read_values(path, 7) == list(range(2 * length // len(content)))


def test_append_discards_records_that_were_not_replayed(tmp_path):
    path = tmp_path / "journal"
    with Journal(path) as journal:
        append_values(journal, 7, [0, 1, 2])
    with Journal(path) as journal:
        next(journal.replay_records(7))
        append_values(journal, 7, [5])
    assert read_values(path, 7) == [0, 5]
    assert read_values(path, 8) == []
