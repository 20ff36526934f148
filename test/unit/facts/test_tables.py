from torchopt._core.facts.tables import rows_starting


def test_a_table_gives_the_rows_with_a_prefix(tmp_path):
    (table := tmp_path / "table.tsv").write_bytes(b"# a heading\na\t1\na.b\t2\r\nb\t3\n")
    assert [*rows_starting(str(table))] == [["a", "1"], ["a.b", "2"], ["b", "3"]]
    assert [[row[1] for row in rows_starting(str(table), key)] for key in ("a\t", "a", "b\t", "c", "0")] == [
        ["1"], ["1", "2"], ["3"], [], []
    ]  # fmt: skip
