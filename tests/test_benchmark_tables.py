import pytest

from benchmarks.tables import print_table

PAGE = "Before\n<!-- table: A -->{}<!-- end of table -->\n<!-- table: B -->b<!-- end of table -->\n"


def test_a_table_replaces_its_own_block_alone(tmp_path, capsys):
    doc = tmp_path / "page.md"
    doc.write_text(PAGE.format("old"))
    print_table("A", ["Name", "Ratio"], [("x", 0.5)], doc)
    table = "| Name | Ratio |\n| --- | --- |\n| x | 0.5000 |\n"
    assert doc.read_text() == PAGE.format(f"\n\n{table}\n")
    assert table in capsys.readouterr().out


@pytest.mark.parametrize("text", ["No markers", PAGE.replace("<!-- end of table -->", "", 1)])
def test_a_page_without_both_markers_is_left_whole(tmp_path, text):
    doc = tmp_path / "page.md"
    doc.write_text(text)
    with pytest.raises(ValueError, match="no pair of markers"):
        print_table("A", ["Name"], [], doc)
    assert doc.read_text() == text
