"""Labels in a separate file are joined to the samples."""

import pytest

from svmselect import InputError, read_table

TABLE = "id,a/s1,1.5/s2,2.5/s3,7.5/s4,8.5"
LABELS = "id,group/s3,pat/s1,ctl/s4,pat/s2,ctl"


@pytest.fixture
def read_with_labels(write_file):
    """Return a reader of a table and a label file, in whose text a slash denotes a line break."""
    return lambda table, labels, *target: read_table(
        write_file(table.replace("/", "\n")), *target, labels=write_file(labels.replace("/", "\n"), "l.csv")
    )


@pytest.mark.parametrize(
    ("table", "labels"),
    [
        (TABLE, LABELS),
        (TABLE, LABELS.replace("s", "S")),
        (TABLE, "group,id/pat,s3/ctl,s1/pat,s4/ctl,s2"),
        (TABLE, ",group/0,ctl/1,ctl/2,pat/3,pat"),
        ("a,rat/1.5,11/2.5,12/7.5,13/8.5,14", "rat,group/13.0,pat/11.0,ctl/14.0,pat/12.0,ctl"),
        ("s1,s2,s3,s4,gene/1.5,2.5,7.5,8.5,g1/5.5,6,7,8,g2", LABELS),
        (TABLE, "ctl,ctl,pat,pat"),
        (TABLE.replace("/s", "/GSM."), LABELS.replace("/s", "/GSM-")),
        (TABLE.replace("/s", "/00"), LABELS.replace("/s", "/00")),
        (",id,a/0,s1,1.5/1,s2,2.5/2,s3,7.5/3,s4,8.5", ",id,group/0,s3,pat/1,s1,ctl/2,s4,pat/3,s2,ctl"),
        ("a,id/1.5,11/2.5,12/7.5,13/8.5,14", LABELS.replace("/s", "/1")),
        ("gene,s1,s2,s3,s4/g1,1.5,2.5,7.5,8.5/g2,5,6,7,8/g3,2,1,9,3/g4,4,4,2,1", LABELS),
        ("gene,s1,s2,s3,s4/7157,1.5,2.5,7.5,8.5/672,5.5,6,7,8", LABELS),
        ("gene,about,s1,s2,s3,s4/g1,a kinase,1.5,2.5,7.5,8.5/g2,unknown,5.5,6,7,8", LABELS),
    ],
)
def test_each_sample_gets_its_own_label(read_with_labels, table, labels):
    table = read_with_labels(table, labels)
    assert dict(zip(table.X[:, 0], table.y, strict=True)) == {1.5: "ctl", 2.5: "ctl", 7.5: "pat", 8.5: "pat"}


def test_label_column_of_table_is_excluded(read_with_labels):
    assert read_with_labels("a,group/1.5,0/2.5,0/7.5,1/8.5,1", "group/0/0/1/1", "group").names == ("a",)


def test_labels_keep_their_spaces(read_with_labels):
    labels = ["tumor early", "tumor late", "normal early", "normal late"]
    assert read_with_labels(TABLE, "/".join(labels)).y.tolist() == labels


@pytest.mark.parametrize(
    ("labels", "target", "message"),
    [
        (LABELS.replace("/s", "/patient"), None, "are not the table's"),
        (LABELS + "/s4,ctl", None, "lists 's4' twice"),
        (LABELS + "/s5,ctl,x", None, r"file l.csv: Row 6 has 3 cells, but the table has 2 columns[^-]*$"),
        (LABELS, "class", "no column 'class'"),
    ],
)
def test_mismatched_labels_raise(read_with_labels, labels, target, message):
    with pytest.raises(InputError, match=message):
        read_with_labels(TABLE, labels, target)
