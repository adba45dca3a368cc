"""Tables with the samples in columns: GCT, GEO and MaxQuant."""

import numpy as np
import openpyxl
import pandas as pd
import pytest
from reader_data import GENES, SAMPLES, X, Y, assert_expected_table

from svmselect import InputError, read_table
from svmselect.io.table import read_like


def format_tsv(*rows):
    return "".join("\t".join(map(str, row)) + "\n" for row in rows)


def format_gct(genes=GENES):
    body = [[gene, "na", *values] for gene, values in zip(genes, X.T, strict=True)]
    return format_tsv(["#1.2", "", ""], [3, 8], ["Name", "Description", *SAMPLES], *body)


@pytest.mark.parametrize("labels", ["0 1 " * 4, "tumor normal " * 4, "T\tN\t" * 4])
def test_gct_with_cls(write_file, labels):
    table = read_table(
        write_file(format_gct(), "t.gct"), labels=write_file(f"8 2 1\n#tumor normal\n{labels}\n", "t.cls")
    )
    assert_expected_table(table)
    assert table.identifiers.tolist() == SAMPLES
    np.testing.assert_array_equal(read_like(write_file(format_gct(), "new.gct"), table.schema).X, X)


def test_gct_with_annotations_and_numeric_cls(write_file):
    body = [[gene, 7157, "x", *values] for gene, values in zip(GENES, X.T, strict=True)]
    text = format_tsv(
        ["#1.3"], [3, 8, 2, 1], ["id", "entrez", "about", *SAMPLES], ["tissue", "na", "na", *Y], *body
    )
    assert_expected_table(read_table(write_file(text, "t.gct"), "tissue"))
    profiles = write_file(
        f"#numeric\n#dose\n{'1 2 ' * 4}\n#age\n{' '.join(map(str, X[:, 0] + 1))}\n", "t.cls"
    )
    np.testing.assert_allclose(read_table(write_file(text, "t.gct"), "age", labels=profiles).y, X[:, 0] + 1)


def test_inconsistent_counts_raise(write_file):
    with pytest.raises(InputError, match=r"t\.cls: Line 1 declares 8 samples, but there are 2"):
        read_table(write_file(format_gct(), "t.gct"), labels=write_file("8 2 1\n# a b\n0 1\n", "t.cls"))
    with pytest.raises(InputError, match="declares 3 rows of 8 samples, but the file has 2 of 8"):
        read_table(write_file(format_gct().rpartition("EGFR")[0], "t.gct"))


def test_repeated_names_are_numbered(write_file):
    file = write_file(format_gct(["MYC", "7", "MYC"]), "t.gct")
    table = read_table(file, labels=write_file("\n".join(Y), "l.txt"))
    assert_expected_table(table, names=["MYC (1)", "7", "MYC (2)"])
    assert "'MYC' is repeated" in " ".join(table.notes)
    np.testing.assert_array_equal(read_like(file, table.schema).X, X)
    with pytest.raises(InputError, match=r"Did you mean 'MYC \(.\)' or"):
        read_table(file, labels=write_file("\n".join(Y), "l.txt"), features=["MYC"])


def format_series_matrix(values=X):
    def quote_cells(cells):
        return [f'"{cell}"' for cell in cells]

    shifted = [f"tissue: {Y[0]}", *["sex: F"] * 7], ["", *(f"tissue: {label}" for label in Y[1:])]
    return format_tsv(
        *[["!Series_summary", '"Of mice, 5"" long"']] * 90,
        [],
        ["!Sample_geo_accession", *quote_cells(SAMPLES)],
        ["!Sample_source_name_ch1", *quote_cells(Y)],
        *(["!Sample_characteristics_ch1", *quote_cells(row)] for row in shifted),
        ["!Sample_characteristics_ch1", *quote_cells(f"patient id: {row // 2}" for row in range(8))],
        ["!series_matrix_table_begin"],
        quote_cells(["ID_REF", *SAMPLES]),
        *([f'"{gene}"', *row] for gene, row in zip(GENES, values.T, strict=False)),
        ["!series_matrix_table_end"],
    )


@pytest.mark.parametrize("target", ["Tissue", "!Sample_source_name_ch1", "source_name_ch1"])
def test_series_matrix(write_file, target):
    table = read_table(file := write_file(format_series_matrix(), "t.txt"), target)
    assert_expected_table(table)
    assert table.groups.tolist() == [0, 0, 1, 1, 2, 2, 3, 3]
    assert_expected_table(read_like(file, table.schema))


def test_series_matrix_errors(write_file):
    with pytest.raises(InputError, match=r"--target: 'tissue'"):
        read_table(write_file(format_series_matrix(), "t.txt"))
    with pytest.raises(InputError, match="incomplete"):
        read_table(write_file(format_series_matrix()[:-40], "t.txt"), "tissue")
    empty = write_file(format_series_matrix(X[:, :0]), "t.txt")
    with pytest.raises(InputError, match="pass this file as its --labels"):
        read_table(empty, "tissue")
    assert_expected_table(
        read_table(write_file(pd.DataFrame(X.T, GENES, SAMPLES).to_csv()), "tissue", labels=empty)
    )


def format_protein_groups(*patterns):
    """The last pattern has the values, and the last row is a decoy."""
    values = np.vstack([X.T, np.ones(8)])
    frame = pd.DataFrame({"Protein IDs": [*GENES, "REV__1"], "Peptides": 3, "Intensity": 9.5})
    for number, pattern in enumerate(patterns, 1):
        frame[[pattern.replace("*", sample) for sample in SAMPLES]] = values + (len(patterns) - number)
    return frame.assign(Reverse=["", "", "", "+"], id=range(4)).to_csv(sep="\t", index=False)


@pytest.mark.parametrize(
    "patterns", [("Peptides *", "Intensity *", "LFQ intensity *"), ("bam/*.sorted.bam",)]
)
def test_samples_within_column_names(write_file, patterns):
    design = write_file(
        format_tsv(["label", "condition"], *zip(SAMPLES[::-1], Y[::-1], strict=True)), "l.txt"
    )
    table = read_table(
        file := write_file(format_protein_groups(*patterns), "t.txt"), "condition", labels=design
    )
    assert_expected_table(table)
    assert repr(patterns[-1]) in " ".join(table.notes)
    np.testing.assert_array_equal(read_like(file, table.schema).X, X)


def test_ambiguous_sample_patterns_raise(write_file):
    file = write_file(format_protein_groups("Area *", "Height *"), "t.txt")
    design = write_file(format_tsv(*zip(SAMPLES, Y, strict=True)), "l.txt")
    with pytest.raises(InputError, match=r"--samples 'Area \*'"):
        read_table(file, labels=design)
    assert_expected_table(read_table(file, labels=design, samples="Height *"))


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("listed_count", [3, 6])
def test_unlisted_samples_are_dropped(write_file, transposed, listed_count):
    frame = pd.DataFrame(X, SAMPLES, GENES)
    file = write_file(
        (frame.T.assign(taxonomy="k__Bacteria") if transposed else frame).to_csv(index_label="#ID")
    )
    listed = format_tsv(
        ["#SampleID", "Var"], *zip(SAMPLES[:listed_count], Y, strict=False), ["other", "tumor"]
    )
    table = read_table(file, labels=write_file(listed, "l.tsv"))
    assert_expected_table(table, slice(listed_count))
    assert f"Left out {8 - listed_count} samples" in " ".join(table.notes)


@pytest.mark.parametrize("suffix", [".xlsx", ".csv"])
@pytest.mark.parametrize("options", [{}, {"header": 2}, {"header": 3}])
@pytest.mark.parametrize(
    ("upper", "lower", "names"),
    [
        (["Sample", "Group", "Major", None, None], [None, None, *GENES], GENES),
        (["Sample", "Group", "Major", "Major", "Major"], [None, None, *GENES], GENES),
        (["Sample", "Group", "Major", None, "EGFR"], [None, None, *GENES[:2], None], GENES),
        (["Sample", "Group", "nm", None, None], [None, None, 400, 410, 420], ["400", "410", "420"]),
        ([None, None, "L", None, "R"], ["Sample", "Group", "x", "z", "x"], ["L x", "z", "R x"]),
    ],
)
def test_two_row_header(tmp_path, suffix, options, upper, lower, names):
    rows = [
        ["Table S1"],
        upper,
        lower,
        *([subject, y, *x] for subject, y, x in zip(SAMPLES, Y, X.tolist(), strict=True)),
    ]
    workbook = openpyxl.Workbook()
    for row in rows:
        workbook.active.append(row)
    workbook.save(tmp_path / "t.xlsx")
    (tmp_path / "t.csv").write_text(format_tsv(*rows).replace("None", "").replace("\t", ","))
    assert_expected_table(read_table(tmp_path / f"t{suffix}", "Group", **options), names=names)


def test_cls_mapping_is_stated(write_file):
    labels = write_file("8 2 1\n# normal tumor\n" + "1 0 " * 4, "t.cls")
    table = read_table(write_file(format_gct(), "t.gct"), labels=labels)
    assert_expected_table(table)
    assert "0 is 'normal', 1 is 'tumor'" in " ".join(table.notes)


def test_geo_tags_are_case_insensitive(write_file):
    text = (
        format_series_matrix()
        .replace("patient id: 1", "Patient_ID: 1")
        .replace("patient id: 3", "PATIENT ID: 3", 1)
    )
    assert read_table(write_file(text, "t.txt"), "tissue").groups.tolist() == [0, 0, 1, 1, 2, 2, 3, 3]


def test_maxquant_decoys_are_dropped_and_zeros_are_missing(write_file):
    text = (
        format_protein_groups("LFQ intensity *")
        .replace("Reverse", "Decoy")
        .replace(f"\t{X[0, 0]}\t", "\t0\t")
    )
    path = write_file(text, "t.txt")
    design = write_file(format_tsv(*zip(SAMPLES, Y, strict=True)), "l.txt")
    expected = X.copy()
    expected[0, 0] = np.nan
    table = read_table(path, labels=design)
    np.testing.assert_array_equal(table.X, expected)
    np.testing.assert_array_equal(read_like(path, table.schema, with_target=False).X, expected)
    assert read_table(path, labels=design, na=["NaN"]).X[0, 0] == 0
    with pytest.raises(InputError, match="0 counts as missing"):
        read_table(path, labels=design, missing="error")
