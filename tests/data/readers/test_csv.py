"""CSV files as programs and spreadsheets write them."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest

from scnn.data.readers import FileSpec, csv_table, read_arrays
from scnn.errors import DataError
from tests.data.readers.helpers import read_dataset, read_unlabeled

CLEAN = "I,Q\n0.5,-1.25\n2.5,0.125\n-3.5,4.75\n"
FEATURES = "a,b\n0.5,1.5\n2.5,3.5\n4.5,5.5\n6.5,7.5\n"


def read_text(directory, text, encoding="utf-8"):
    (directory / "x.csv").write_bytes(text.encode(encoding))
    return read_arrays(directory / "x.csv")["x.csv"]


def write_tables(directory, **texts):
    for name, text in texts.items():
        (directory / f"{name}.csv").write_text(text, "utf-8")
    return directory


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\r\r\n"),
        "\ufeff" + CLEAN,
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "  "),
        CLEAN.replace("-", "\u2212"),
        CLEAN.replace("\n", ",\n"),
        "Amplifier 3, run of 2024\n\n" + CLEAN + "\n,\n",
        "Sample rate,1000\n" + CLEAN,
        "Samples,3\n1,2\n" + CLEAN,
        "# " + CLEAN.replace("I,Q", "Real (V), Imag (V)"),
        '"im","re"\n"-1,25","0,5"\n"0,125","2,5"\n"4,75","-3,5"',
        ",I,Q\n0,0.5,-1.25\n1,2.5,0.125\n2,-3.5,4.75",
        "time,I,Q\n0,0.5,-1.25\n1e-3,2.5,0.125\n2e-3,-3.5,4.75",
        CLEAN.replace("Q\n", "Q\nV,V\n"),
        CLEAN.replace("\n", ",checked\n"),
        "(0.5-1.25j)\n(2.5+0.125j)\n(-3.5+4.75j)",
        "0.5-1.25i\n2.5+0.125i\n-3.5+4.75i",
        "0.5 - 1.25i\n2.5 + 0.125i\n-3.5 + 4.75i",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_variant_gives_the_clean_values(text, encoding, tmp_path):
    assert read_text(tmp_path, text, encoding).tolist() == [[0.5 - 1.25j], [2.5 + 0.125j], [-3.5 + 4.75j]]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("0,1\n0.5,1.5\n2.5,3.5", [[0.5, 1.5], [2.5, 3.5]]),
        ("0,1\n1,0\n0,1", [[0, 1], [1, 0], [0, 1]]),
        ("0,5;1,125\n2;3", [[0.5, 1.125], [2, 3]]),
        ("time,voltage\ns,V\n0,5.5\n1,2.5\n2,7.5", [[5.5], [2.5], [7.5]]),
        ("a,b\n[m],[kg]\n1,5.5\n3,2.5", [[1, 5.5], [3, 2.5]]),
        ("a,flag\n1.5,True\n2.5,False", [[1.5, 1], [2.5, 0]]),
        ("0,1\n3,5\n7,2", [[3, 5], [7, 2]]),
        ("T,2,8\nI,5,12\nD,4,11", [[2, 8], [5, 12], [4, 11]]),
        ("label\n3\n4", [[3], [4]]),
        ("am\nfm\nam\nfm", ["am", "fm"] * 2),
        ("target\nnontarget\ntarget\nnontarget", ["target", "nontarget"] * 2),
        ("modulation\nam\nfm\nam\nfm", ["am", "fm"] * 2),
        ("Run 3\nlabel,note\nam,ok\nfm,ok\nam,ok", ["am", "fm", "am"]),
        ("label\n \u00e9\ne\u0301 \nNA", ["\u00e9", "\u00e9", "NA"]),
    ],
)
def test_headers_and_labels(text, expected, tmp_path):
    assert read_text(tmp_path, text).tolist() == expected


def test_windows_1252(tmp_path):
    assert read_text(tmp_path, "label\ncafé\nthé\ncafé\n", "cp1252").tolist() == ["café", "thé", "café"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("0.125", ""), "line 3"),
        (CLEAN.replace("-1.25", "n/a"), "line 2"),
        (CLEAN.replace("0.5,-1.25", "n/a,n/a"), "line 2"),
        ("I,Q\n1,\n2,\n3,\n", "line 2 has a missing value in column 'Q'"),
        (CLEAN.replace("0.125", "inf"), "line 3"),
        (CLEAN + "1,2,3\n" + CLEAN[4:] * 9, "line 5"),
        (CLEAN + CLEAN[4:] * 99 + "1,2,3,4,5\n", "line 302"),
        (CLEAN + "Total,3.625\n", "line 5"),
        ("name,a\nu,1\nv,2\nw,3\nTotal,6\n", "line 5 is a footer"),
        ("I;Q\n1;2\n1,234;5\n2;2", "1,234"),
        ("I;Q\n1,5;2\n1.234;5\n2;2", "line 3 has '1.234'"),
        ('a,b\n1,"1,234.5"\n2,"2,345.5"', "line 2 has '1,234.5'"),
        ("a,b\n1,5 kg\n2,7 kg", "line 2 has '5 kg'"),
        ("I,Q,gain\n1,2,3\n1,2,3", "gain.*`input_key`"),
        ("value\n0,5\n1,25", "decimal commas"),
        ("0,5\n-1,25\n3,75", "decimal comma"),
        (CLEAN.replace("-3.5", "(3.5)"), "line 4"),
        ("label\ncat\ndog\nCat\ncat\ndog", "'Cat' once"),
        ("", "empty"),
    ],
)
def test_broken_and_ambiguous_files_are_reported(text, message, tmp_path):
    with pytest.raises(DataError, match=message):
        read_text(tmp_path, text)


def test_chunks_join_without_loss(tmp_path, monkeypatch):
    monkeypatch.setattr(csv_table, "_MAX_ROWS_PER_CHUNK", 2)
    assert read_text(tmp_path, "z\n1\n2\n3\n4+1j\n5\n")[:, 0].tolist() == [1, 2, 3, 4 + 1j, 5]
    assert read_text(tmp_path, "label\na\nb\n\n\nlong\na\n").tolist() == ["a", "b", "long", "a"]
    with pytest.raises(DataError, match="line 202 has more"):
        read_text(tmp_path, "a,b\n" + "1,2\n" * 200 + "1,2,3,4,5\n")


@pytest.mark.parametrize("name", ["T (K)", "N", "NO", "Id (mA)", "|S21|", "°C", "time spent", "time", "id"])
def test_a_feature_is_not_dropped_for_its_name(name, tmp_path):
    assert read_text(tmp_path, f"{name},b\n7,1\n3,2\n7,3\n12,4\n")[:, 0].tolist() == [7, 3, 7, 12]


@pytest.mark.parametrize("name", ["T (K)", "Id (mA)", "time spent"])
def test_a_swept_quantity_is_not_an_index(name, tmp_path):
    assert read_text(tmp_path, f"{name},b\n1,5\n2,2\n3,3\n4,4\n").shape == (4, 2)


@pytest.mark.parametrize(
    ("name", "values"),
    [("", "7 2 9 4"), ("Unnamed: 0", "0 1 2 3"), ("ID", "17 4 90 5"), ("n", "1 2 3 4"), ("Time (s)", "0 .1 .2 .3")],
)
def test_an_index_column_is_dropped_and_named(name, values, tmp_path):
    lines = [f"{index},{line}" for index, line in zip([name, *values.split()], FEATURES.split(), strict=True)]
    splits, _, notes = read_dataset(write_tables(tmp_path, x="\n".join(lines), y="label\n0\n1\n0\n1"))
    assert splits[""].x.shape == (4, 2) and f"index columns are ignored: {name!r}" in notes


def test_a_single_table(tmp_path):
    text = "id,a,speaker,b,Digit,remark\n1,0.5,ann,1.5,3,ok\n2,2.5,bob,3.5,4,ok\n3,4.5,ann,5.5,3,ok\n"
    path = write_tables(tmp_path, table=text, new="b,a\n9.5,8.5\n", bare="8.5,9.5\n", short="a,c\n1,2\n") / "table.csv"
    splits, file_spec, notes = read_dataset(path, target_key="digit", group_key="speaker")
    x, y, groups = splits[""][:3]
    assert x.tolist() == [[0.5, 1.5], [2.5, 3.5], [4.5, 5.5]] and y.tolist() == [[3], [4], [3]]
    assert groups.tolist() == ["ann", "bob", "ann"] and "'id'" in notes and "'remark'" in notes
    assert read_unlabeled([tmp_path / "new.csv", tmp_path / "bare.csv"], file_spec).tolist() == [[8.5, 9.5]] * 2
    np.testing.assert_array_equal(read_unlabeled([path], file_spec), x)
    with pytest.raises(DataError, match="Missing: 'b'"):
        read_unlabeled([tmp_path / "short.csv"], file_spec)
    assert read_dataset(path, input_key=("b", "id"), target_key="speaker")[0][""].x[0].tolist() == [1.5, 1]
    with pytest.raises(DataError, match=r"`target_key`.*speaker"):
        read_dataset(path)
    with pytest.raises(DataError, match="`input_key` includes b"):
        read_dataset(path, input_key=("a", "b"), target_key="b")


def test_a_table_per_split_with_numbers_as_column_names(tmp_path):
    write_tables(tmp_path, train="400,410,kind\n0.5,1.5,a\n2.5,3.5,b\n", test="kind,410,400\nb,7.5,6.5\n")
    splits, _, _ = read_dataset(tmp_path, target_key="kind")
    assert splits["train"].y.tolist() == ["a", "b"] and splits["test"].x.tolist() == [[6.5, 7.5]]


def test_columns_of_a_headerless_table_are_selected_by_position(tmp_path):
    path = write_tables(tmp_path, table="a,0.5,1.5\nb,2.5,3.5\na,4.5,5.5\n", new="6.5,7.5\n") / "table.csv"
    splits, file_spec, _ = read_dataset(path, target_key="0")
    assert splits[""].y.tolist() == ["a", "b", "a"]
    assert read_unlabeled([tmp_path / "new.csv"], file_spec).tolist() == [[6.5, 7.5]]


def test_a_time_series_in_one_table(tmp_path):
    path = write_tables(tmp_path, table="I_in,Q_in,out_I,out_Q\n1,2,3,4\n5,6,7,8\n") / "table.csv"
    split = read_dataset(path, target_key=("out_I", "out_Q"))[0][""]
    assert split.x.tolist() == [[1 + 2j], [5 + 6j]] and split.y.tolist() == [[3 + 4j], [7 + 8j]]


def test_columns_are_aligned_by_name(tmp_path):
    write_tables(tmp_path, x_train=FEATURES, y_train="u,v\n" + "1,2\n" * 4, x_test="B,A\n9,8\n", y_test="v,u\n2,1\n")
    test = read_dataset(tmp_path)[0]["test"]
    assert test.x.tolist() == [[8, 9]] and test.y.tolist() == [[1, 2]]


@pytest.mark.parametrize(("name", "ids"), [("id", "5 1 9 3"), ("sample_id", "0 1 2 3"), ("file", "p q r s")])
def test_rows_are_aligned_by_id(name, ids, tmp_path):
    ids = ids.split()
    x = f"{name},a\n" + "".join(f"{ids[index]},{index}.5\n" for index in range(4))
    y = f"{name},value\n" + "".join(f"{ids[index]},{index}.25\n" for index in (2, 0, 3, 1))
    splits, _, notes = read_dataset(write_tables(tmp_path, x=x, y=y))
    assert (splits[""].x - splits[""].y).tolist() == [[0.25]] * 4 and "reordered" in notes
    with pytest.raises(DataError, match="same IDs"):
        read_dataset(write_tables(tmp_path, y=y.replace(f"\n{ids[0]},", "\n77,")))


def test_unnamed_indices_in_different_orders_are_ambiguous(tmp_path):
    write_tables(tmp_path, x=",a\n2,0.5\n0,1.5\n1,2.5\n", y=",label\n0,u\n1,v\n2,u\n")
    with pytest.raises(DataError, match="same IDs"):
        read_dataset(tmp_path)


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        (",label\n0,am\n1,fm\n2,am\n3,fm", {}, ["am", "fm"] * 2),
        ("0,am\n1,fm\n2,am\n3,fm", {}, ["am", "fm"] * 2),
        ("file,target\na,0.5\nb,1.5\nc,2.5\nd,3.5", {}, [0.5, 1.5, 2.5, 3.5]),
        ("filename,digit\na,3\nb,4\nc,3\nd,4", {}, [3, 4, 3, 4]),
        ("id,time\n1,9.5\n2,1.5\n3,2.5\n4,3.5", {}, [9.5, 1.5, 2.5, 3.5]),
        ("id,time\n1,0.5\n2,1.5\n3,2.5\n4,3.5", {}, [0.5, 1.5, 2.5, 3.5]),
        ("time,id\n0.5,1\n1.5,2\n2.5,3\n3.5,4", {}, [0.5, 1.5, 2.5, 3.5]),
        ("snr,label\n5,0\n9,1\n5,0\n9,1", {}, [0, 1, 0, 1]),
        ("speaker,digit\nann,3\nbob,4\nann,4\nbob,3", {"target_key": "digit"}, [3, 4, 4, 3]),
        ("speaker,digit\nann,3\nbob,4\nann,4\nbob,3", {"group_key": "speaker"}, [3, 4, 4, 3]),
    ],
)
def test_the_target_column_is_found(text, options, expected, tmp_path):
    assert read_dataset(write_tables(tmp_path, x=FEATURES, y=text), **options)[0][""].y.ravel().tolist() == expected


@pytest.mark.parametrize("header", ["speaker,digit", "modulation,snr"])
def test_an_ambiguous_target_column_is_reported(header, tmp_path):
    with pytest.raises(DataError, match="`target_key`"):
        read_dataset(write_tables(tmp_path, x=FEATURES, y=f"{header}\nann,3\nbob,4\nann,4\nbob,3"))


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        ('v\n1\n""\n3\n4\n', 'v\n1\n2\n""\n4\n', r"x\.csv: line 3"),
        ("v\n1\n\n3\n4\n", "v\n1\n2\n\n4\n", r"x\.csv: line 3"),
        ('v\n""\n2\n3\n4\n', 'v\n1\n2\n3\n""\n', r"x\.csv: line 2"),
        ("I,Q\n1,1\n,\n3,3\n4,4\n", "I,Q\n1,1\n2,2\n,\n4,4\n", r"x\.csv: line 3"),
        (FEATURES, 'label\na\nb\n""\na\n', r"y\.csv: line 4"),
    ],
)
def test_missing_rows_do_not_shift_the_tables(x, y, message, tmp_path):
    with pytest.raises(DataError, match=message):
        read_dataset(write_tables(tmp_path, x=x, y=y))


@pytest.mark.parametrize("index", [False, True])
@pytest.mark.parametrize("headers", [(True, True), (True, False), (False, True), (False, False)])
@pytest.mark.parametrize("labels", [[0, 1, 2, 0, 1, 2], [0.5, 1.5, 2.5, 3.5, 4.5, 5.5], list("cababa")])
def test_pandas_default_headers_are_not_data(index, headers, labels, tmp_path, rng):
    x = rng.integers(3, 99, (6, 3))
    for name, values, header in zip("xy", (x, labels), headers, strict=True):
        pd.DataFrame(values).to_csv(tmp_path / f"{name}.csv", index=index and header, header=header)
    split = read_dataset(tmp_path)[0][""]
    assert split.x.tolist() == x.tolist() and split.y.ravel().tolist() == labels


@pytest.mark.parametrize(("header", "iq"), [("I,Q\n", False), ("", True)])
def test_uint8_iq_is_centered_in_training_and_in_prediction(header, iq, tmp_path):
    write_tables(tmp_path, x=header + "0,255\n127,128\n255,1\n", y="v\n1.5\n2.5\n3.5\n", new=header + "1,2\n3,4\n")
    splits, file_spec, notes = read_dataset(tmp_path, iq=iq)
    assert splits[""].x[:, 0].tolist() == [-127.5 + 127.5j, -0.5 + 0.5j, 127.5 - 126.5j] and "127.5" in notes
    assert read_unlabeled([tmp_path / "new.csv"], file_spec)[0, 0] == -126.5 - 125.5j


def test_a_run_without_saved_columns_keeps_the_uint8_offset(tmp_path):
    write_tables(tmp_path, x="I,Q\n0,255\n255,1\n")
    assert read_unlabeled([tmp_path / "x.csv"], FileSpec())[:, 0].tolist() == [255j, 255 + 1j]


@pytest.mark.parametrize(
    "text", ["label\n" + "am\nfm\n" * 20_000, "I,Q\n" + "0.125,-2.5\n" * 40_000], ids=["labels", "IQ"]
)
def test_memory_stays_near_the_size_of_the_array(text, tmp_path, monkeypatch):
    monkeypatch.setattr(csv_table, "_MAX_ROWS_PER_CHUNK", 2**11)
    header, _, rows = text.partition("\n")
    peaks, sizes = [], []
    for repeat_count in (1, 4):
        (tmp_path / "x.csv").write_text(f"{header}\n{rows * repeat_count}")
        tracemalloc.start()
        array = read_arrays(tmp_path / "x.csv")["x.csv"]
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        sizes.append(max(array.nbytes, (tmp_path / "x.csv").stat().st_size))
    assert peaks[1] - peaks[0] < 3 * (sizes[1] - sizes[0])
