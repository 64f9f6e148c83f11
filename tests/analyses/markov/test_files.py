import numpy as np
import pytest
from scipy import sparse

import repscope as rs

TPM = [[0, 1, 0], [0.25, 0.25, 0.5], [0, 0.5, 0.5]]


@pytest.fixture
def read(tmp_path):
    def saved(text, **options):
        path = tmp_path / "system.csv"
        path.write_text(text, encoding="utf-8")
        return rs.markov_ei(path, **options)

    return saved


@pytest.mark.parametrize(
    "text",
    [
        "0,1,0\n0.25,0.25,0.5\n0,0.5,0.5\n",
        "0,1,2\n0,1,0\n0.25,0.25,0.5\n0,0.5,0.5\n",
        ",0,1,2\n0,0,1,0\n1,0.25,0.25,0.5\n2,0,0.5,0.5\n",
        "a,0,1,0\nb,0.25,0.25,0.5\nc,0,0.5,0.5\n",
        "from/to,C,A,B\na,0,0,1\nb,0.5,0.25,0.25\nc,0.5,0,0.5\n",
        "Weather;;;\n;;;\n;a;b;c\na;0;1;0\nb;0,25;0,25;0,5\nc;0;0,5;0,5\n",
        '"a" "b" "c"\n"a" 0 1 0\n"b" 0.25 0.25 0.5\n"c" 0 0.5 0.5\n',
        "      a     b    c\na  0.00  1.00  0.0\nb  0.25  0.25  0.5\nc  0.00  0.50  0.5\n",
        "# a b c\n0 1 0\n2.5e-01 2.5e-01 5e-01\n0 0.5 0.5\n",
        "\t100%\t\n25%\t25%\t50%\n\t50%\t50%\n",
        "0,1,0\n1/4,1/4,1/2\n0,1/2,1/2\n",
        "From,To,Probability\na,b,1\nb,a,0.25\nb,b,0.25\nb,c,0.5\nc,b,0.5\nc,c,0.5\n",
        "source,target,weight\n1,2,7\n2,1,1\n2,2,1\n2,3,2\n3,2,4\n3,3,4\n",
    ],
)
def test_a_matrix_is_read_as_people_save_it(read, text):
    np.testing.assert_allclose(read(text).tpm, TPM)


def test_edges_marked_undirected_lead_both_ways(read):
    found = read("Source,Target,Type,Id\na,b,Undirected,0\nb,c,Undirected,1\n")
    np.testing.assert_allclose(found.tpm, [[0, 1, 0], [0.5, 0, 0.5], [0, 1, 0]])


def test_bare_weights_are_an_edge_list_unless_square(read):
    edges = "# Nodes: 3\n1 2 7\n2 1 1\n2 2 1\n2 3 2\n3 2 4\n3 3 4\n"
    for text in (edges, "0 7 0\n1 1 2\n0 4 4\n"):
        np.testing.assert_allclose(read(text, kind="weights").tpm, TPM)


def test_arrays_are_read_and_never_written_over(tmp_path):
    np.save(tmp_path / "dense.npy", TPM)
    sparse.save_npz(tmp_path / "sparse.npz", sparse.csr_array(TPM))
    for name in ("dense.npy", "sparse.npz"):
        found = rs.markov_ei(str(tmp_path / name))
        np.testing.assert_allclose(found.tpm, TPM)
        assert found.sources == (tmp_path / name,)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("0\n1\n" * 4, {}),
        ("weather\n" + "light rain\nsun\n" * 4, {}),
        ("sun\nrain\n" * 4, {}),
        ("a,b,a,b,a,b,a,b\n", {}),
        ("0\n" + "1\n2\n" * 4, {}),
        (",0\n0,5\n1,6\n2,5\n3,6\n4,5\n", {}),
        ("state\na\nb\na\n" * 2, {}),
        (",0\n0,5\n1,6\n2,5\n3,\n4,5\n5,6\n", {}),
        ("state,x\na,1\nb,2\na,3\n" * 2, {}),
        ("a\nb\na\nb\na\n\na\nb\na\n", {}),
        ("run,state\n1,a\n1,b\n1,a\n2,a\n2,b\n2,a\n2,b\n", {}),
        (
            "Cell,Mood,x\n1,a,0\n1,b,0\n1,a,0\n2,a,0\n2,b,0\n",
            {"column": "mood", "trajectory": "Cell"},
        ),
    ],
)
def test_a_sequence_is_read_as_people_save_it(read, text, options):
    np.testing.assert_array_equal(read(text, **options).tpm, [[0, 1], [1, 0]])


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        ("", {}, "empty"),
        ("0.5,0.4\n0,1\n", {}, "sums to 0.9"),
        ("3,1\n2,2\n", {}, "sums to 4"),
        ("from,to,p\na,b,0.5\nb,a,1\n", {}, "sums to 0.5"),
        ("0.5,0.5,0\n0,1,0\n", {}, "no square matrix"),
        ("1,0\n0,1\n0.5,0.5\n", {}, "no square matrix"),
        ("state,a,b\n", {}, "no square matrix"),
        (",a,b,Total\na,0,1,1\nb,1,0,1\n", {}, "holds totals"),
        ("0,1,0\n1,0\n0,0,1\n", {}, "Line 2 .* 2 cells"),
        ("0,1,0\n1,o,0\n0,0,1\n", {}, "Line 2 .* 'o'"),
        ("1,200;5\n3;4\n", {"kind": "weights"}, "thousands"),
        (",a,b,All\na,1,2,3\nb,3,4,7\nAll,4,6,10\n", {"kind": "counts"}, "totals"),
        ("x,y\n" + "a,b\nb,a\n" * 3, {}, "name its column"),
    ],
)
def test_a_faulty_file_is_refused_by_name(read, text, options, cause):
    with pytest.raises(rs.InputError, match=cause):
        read(text, **options)
