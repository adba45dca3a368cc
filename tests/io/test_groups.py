"""Subjects with several rows become groups, and ordinary columns stay features."""

import re
import shlex

import numpy as np
import pandas as pd
import pytest

from svmselect import InputError, read_table
from svmselect.io.table import read_like

NAMES = ["Ada", "Ben", "Cleo", "Dov", "Eli", "Fay", "Gus", "Hana", "Ivo", "Jo", "Kai", "Lea"]


def make_subject_data(seed=0, subject_count=12, row_count=3, *, subject_sd=1.0, paired=False, shuffled=False):
    """Return noise with an offset for each subject, and each row's subject and visit."""
    rng = np.random.default_rng(seed)
    sizes = np.resize(row_count, subject_count)
    subject = np.repeat(np.arange(subject_count), sizes)
    visit = np.concatenate([np.arange(size) for size in sizes])
    offsets = subject_sd * rng.normal(size=(subject_count, 4))
    values = offsets[subject] + 0.4 * rng.normal(size=(len(subject), 4))
    frame = pd.DataFrame(values.round(3), columns=list("abcd"))
    frame["label"] = np.where(visit % 2 if paired else subject < subject_count / 2, "ill", "well")
    order = rng.permutation(len(frame)) if shuffled else np.arange(len(frame))
    return frame.iloc[order], subject[order], visit[order]


def is_same_partition(groups, subject):
    return groups is not None and np.array_equal(pd.factorize(groups)[0], pd.factorize(subject)[0])


ID_FORMATS = [
    ("animal", lambda subject, visit: 4100 + 7 * subject),
    ("Rat No.", lambda subject, visit: subject + 1),
    ("donorID", lambda subject, visit: f"{subject:03}"),
    ("participant", lambda subject, visit: NAMES[subject]),
    ("who", lambda subject, visit: f"Pat {subject}"),
    ("ID", lambda subject, visit: f"{subject + 1}.{visit + 1}"),
    ("file", lambda subject, visit: f"rec_R02_S{subject:02}_{visit}"),
    ("sample", lambda subject, visit: f"{subject + 10}{'abc'[visit]}"),
    ("sample", lambda subject, visit: f"{['pre', 'mid', 'post'][visit]}_mouse{subject}"),
    (
        "barcode",
        lambda subject, visit: (
            f"TCGA-A{subject % 2}-{NAMES[subject][0]}0S{NAMES[subject][-1].upper()}-0{visit}A"
        ),
    ),
    ("", lambda subject, visit: f"Q{subject}T{visit}"),
    ("name", lambda subject, visit: f"{NAMES[subject]}_{visit}"),
]


@pytest.mark.parametrize("design", [{}, {"shuffled": True}, {"row_count": [2, 1, 3]}, {"subject_sd": 0}])
@pytest.mark.parametrize(("name", "format_id"), ID_FORMATS)
def test_subjects_group_the_folds(write_file, name, format_id, design):
    frame, subject, visit = make_subject_data(**design)
    frame.insert(0, name, list(map(format_id, subject, visit, strict=True)))
    table = read_table(write_file(frame))
    assert table.names == tuple("abcd")
    assert is_same_partition(table.groups, subject)
    assert "12 subjects" in " ".join(table.notes)
    assert not name or is_same_partition(read_like(write_file(frame), table.schema).groups, subject)


@pytest.mark.parametrize(
    ("name", "format_id"), [*ID_FORMATS[:5], ID_FORMATS[6], ("code", lambda subject, visit: f"S{subject}")]
)
def test_subjects_that_have_both_classes(write_file, name, format_id):
    frame, subject, visit = make_subject_data(row_count=2, paired=True)
    table = read_table(write_file(frame.assign(**{name: list(map(format_id, subject, visit, strict=True))})))
    assert table.names == tuple("abcd")
    assert is_same_partition(table.groups, subject)


@pytest.mark.parametrize(
    "options", [{"features": ["a", "b"]}, {"ignore": ["mouse"]}, {"missing": "drop-rows"}]
)
def test_subjects_are_found_with_any_features_and_rows(write_file, options):
    frame, subject, _ = make_subject_data()
    frame = frame.assign(mouse=subject * 3, c=frame["c"].mask((frame.index == 4) & ("missing" in options)))
    table = read_table(write_file(frame), **options)
    assert is_same_partition(table.groups, subject[table.rows - 1])


def test_subject_level_covariates_stay_features(write_file):
    frame, subject, _ = make_subject_data()
    frame = frame.assign(
        patient=subject, age=30 + 3 * subject, q=subject * 5 % 13, sex=np.array(["f", "m"])[subject % 2]
    )
    assert read_table(write_file(frame)).names == (*"abcd", "age", "q", "sex=m")


def test_options_override_detected_subjects(write_file):
    frame, subject, _ = make_subject_data()
    file = write_file(frame.assign(mouse=list(map("M{}".format, subject))))
    table = read_table(file, groups="none")
    assert (table.groups, table.names) == (None, tuple("abcd"))
    assert read_table(file, features=["a", "mouse"]).schema.feature_by_column[-1] == "mouse"


@pytest.mark.parametrize("key", ["sample", "patient"])
def test_subjects_in_a_file_of_labels(write_file, key):
    frame, subject, _ = make_subject_data()
    frame = frame.assign(sample=[f"x{7 * row}" for row in range(len(frame))], patient=subject + 50)
    label_table = frame[list(dict.fromkeys([key, "patient", "label"]))].drop_duplicates()[::-1]
    file = write_file(frame[[key, *"abcd"]])
    for groups in (None, "Patient"):
        table = read_table(file, "label", labels=write_file(label_table, "l.csv"), groups=groups)
        assert table.names == tuple("abcd")
        assert is_same_partition(table.groups, subject)


@pytest.mark.parametrize(
    ("name", "format_id"),
    [
        ("who", lambda subject, visit: NAMES[subject]),
        ("q", lambda subject, visit: subject * 37 % 101),
        ("q", lambda subject, visit: subject + 1),
    ],
)
def test_ambiguous_subjects_raise_with_two_working_options(write_file, name, format_id):
    frame, subject, visit = make_subject_data()
    file = write_file(frame.assign(**{name: list(map(format_id, subject, visit, strict=True))}))
    with pytest.raises(InputError, match="--groups none") as error:
        read_table(file)
    arguments = shlex.split(re.search(r"pass (--groups .*), or every", str(error.value))[1])
    options = {
        flag[2:].replace("-", "_"): value for flag, value in zip(arguments[::2], arguments[1::2], strict=True)
    }
    assert is_same_partition(read_table(file, **options).groups, subject)
    assert read_table(file, groups="none").groups is None


ELEMENTS = np.array(["Ba", "Sr", "Ca", "La", "Nd", "Pb", "K", "Na", "Cs", "Rb", "Y", "Bi"])


@pytest.mark.parametrize(
    "format_id",
    [
        lambda row, label: f"{label}_{row % 18}",
        lambda row, label: f"S{row:03}",
        lambda row, label: f"{ELEMENTS[row // 3]}2{['Ti', 'Zr', 'Hf'][row % 3]}O4",
        lambda row, label: f"plate{row // 6}_{'ABCDEF'[row % 6]}01",
        lambda row, label: f"0{row % 6}-{row:03}",
        lambda row, label: f"2021-03-{1 + row // 3:02}",
    ],
)
def test_ordinary_identifiers_group_nothing(write_file, format_id):
    frame = make_subject_data(subject_sd=0)[0]
    assert (
        read_table(
            write_file(frame.assign(code=list(map(format_id, frame.index, frame["label"], strict=True))))
        ).groups
        is None
    )


def test_join_key_is_excluded(write_file):
    frame = make_subject_data(subject_sd=0)[0].assign(q=np.arange(36) * 37 % 101)
    table = read_table(
        write_file(frame.drop(columns="label")), labels=write_file(frame[["q", "label"]][::-1], "l.csv")
    )
    assert table.names == tuple("abcd")
    assert (table.y.tolist(), table.schema.identifier) == (frame["label"].tolist(), "q")


@pytest.mark.parametrize("corner", ["gene", "", "Sample"])
@pytest.mark.parametrize("samples", [np.arange(36) * 37 % 101, [f"s{row * row}" for row in range(36)]])
def test_transposed_sample_names_are_excluded(write_file, corner, samples):
    frame = make_subject_data(subject_sd=0)[0].set_axis(samples)
    table = read_table(write_file(frame.T.to_csv(index_label=corner)), "label")
    assert table.names == tuple("abcd")
    assert table.identifiers.tolist() == list(map(str, samples))


def test_copied_rows_stay_together(write_file):
    frame = make_subject_data(subject_sd=0)[0]
    rows = np.random.default_rng(0).permutation(np.r_[0:36, 0:10, 3])
    table = read_table(write_file(frame.iloc[rows].assign(n=np.arange(len(rows)))))
    assert is_same_partition(table.groups, rows)
    assert "11 rows are copies" in " ".join(table.notes)
    assert read_table(write_file(frame.iloc[rows]), groups="none").groups is None


ORDINARY_COLUMNS = {
    "sex": lambda subject, rng: np.array(["f", "m"])[subject % 2],
    "site": lambda subject, rng: [f"H{value % 6}" for value in subject],
    "batch": lambda subject, rng: subject // 2,
    "made": lambda subject, rng: [f"batch {value % 6}" for value in subject],
    "A": lambda subject, rng: ELEMENTS[subject % 6],
    "pT": lambda subject, rng: np.array(["pT1", "pT2", "pT3a"])[subject % 3],
    "dose": lambda subject, rng: 10 * subject,
    "animal": lambda subject, rng: np.array(["cat", "dog"])[subject % 2],
    "nodes": lambda subject, rng: rng.integers(4, size=len(subject)) + subject // 6 * 4,
    "pulse": lambda subject, rng: np.sort(rng.integers(60, 90, len(subject))),
    "kit": lambda subject, rng: [f"K{value}" for value in rng.integers(8, size=len(subject))],
}


@pytest.mark.parametrize("name", ORDINARY_COLUMNS)
def test_ordinary_columns_stay_features(write_file, name):
    for seed in range(4):
        frame, subject, _ = make_subject_data(seed, row_count=4, subject_sd=0 if name == "pulse" else 1)
        values = ORDINARY_COLUMNS[name](subject, np.random.default_rng(seed))
        table = read_table(write_file(frame.assign(**{name: values})))
        assert table.groups is None
        assert table.schema.feature_by_column[-1] == name


def test_subject_codes_in_middle_of_wide_table(write_file):
    frame, subject, _ = make_subject_data(row_count=4)
    rng = np.random.default_rng(0)
    values = rng.normal(size=(12, 200))[subject] + 0.4 * rng.normal(size=(48, 200))
    wide = pd.DataFrame(values.round(3)).add_prefix("g").assign(label=frame["label"])
    wide.insert(100, "q", list(map("K{}".format, subject)))
    table = read_table(write_file(wide))
    assert table.X.shape == (48, 200)
    assert is_same_partition(table.groups, subject)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("shuffled", [False, True])
def test_subject_numbers_in_regression_raise(write_file, seed, shuffled):
    frame, subject, _ = make_subject_data(seed, 16, [7, 3, 5, 8], shuffled=shuffled)
    rng = np.random.default_rng(seed)
    frame["label"] = (20 * rng.normal(size=16)[subject] + 4 * rng.normal(size=len(subject))).round(1)
    with pytest.raises(InputError, match="--groups hen"):
        read_table(write_file(frame.assign(hen=subject + 1)), "label")


@pytest.mark.parametrize("slope", [0, 0.3, 1])
def test_grades_that_determine_class_are_not_grouped(write_file, slope):
    frame, grade, _ = make_subject_data(subject_count=6, row_count=8, subject_sd=0)
    frame[list("abcd")] += slope * grade[:, None]
    path = write_file(frame.assign(steatosis=list(map("S{}".format, grade))))
    with pytest.raises(InputError, match=r"--groups steatosis.*--groups none"):
        read_table(path)
    assert read_table(path, groups="none").schema.feature_by_column[-1] == "steatosis"
    assert read_table(path, ignore=["steatosis"]).groups is None


def test_target_vector_is_not_taken_for_subjects(tmp_path):
    rng = np.random.default_rng(0)
    np.savez(tmp_path / "t.npz", X=rng.normal(size=(90, 3)), y=rng.integers(30, size=90))
    assert read_table(tmp_path / "t.npz", "y", task="regression").groups is None


@pytest.mark.parametrize("format_id", [int, "pair {}".format])
def test_detected_and_named_groups_have_equal_codes(write_file, format_id):
    frame, subject, _ = make_subject_data(row_count=2, paired=True, shuffled=True)
    path = write_file(frame.assign(pair_id=list(map(format_id, subject))))
    np.testing.assert_array_equal(read_table(path).groups, read_table(path, groups="pair_id").groups)


def test_subjects_named_only_in_first_rows_raise(write_file):
    frame, subject, visit = make_subject_data()
    frame["patient"] = np.where(visit == 0, list(map("P{}".format, subject)), "")
    with pytest.raises(InputError, match=r"empty in 24 rows.*--groups none"):
        read_table(write_file(frame))


@pytest.mark.parametrize(("name", "level_count"), [("analyte", 4), ("what", 4), ("Gene", 30)])
def test_long_format_raises(write_file, name, level_count):
    frame, subject, level = make_subject_data(row_count=level_count)
    frame = frame[["a", "label"]].assign(sample=subject + 1, **{name: list(map("IL{}".format, level))})
    with pytest.raises(
        InputError, match=f"long format: each of 12 samples.*{level_count} values of '{name}'"
    ):
        read_table(write_file(frame))
    assert is_same_partition(read_table(write_file(frame), keep=[name]).groups, subject)
