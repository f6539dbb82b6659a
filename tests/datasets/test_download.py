"""The real clients against a server on loopback."""

import io
import pickle
import re
import socket
import ssl
import tarfile
import zipfile
from dataclasses import replace
from datetime import datetime
from hashlib import md5
from ipaddress import ip_address
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from project import Project
from support import REAL_DATA, needs_real_data
from torchvision.datasets import CIFAR10

from spgd.datasets import download
from spgd.datasets.catalog import CATALOG
from spgd.datasets.entries import dataset_of
from spgd.datasets.sources import Access, fetch, movielens
from spgd.errors import UserError

RATINGS = b"1\t2\t5\t881250949\n3\t1\t2\t891717742\n"
FAULTS = {
    "truncated": "the transfer broke off",
    "corrupt": "checksum|not a whole zip",
    "error": "HTTP 500",
    "stall": "timed out",
}


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    monkeypatch.setenv("DVC_ROOT", str(tmp_path))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setattr(download, "TIMEOUT", (2, 0.7))
    monkeypatch.setattr(download, "PAUSE", 0)
    monkeypatch.chdir(tmp_path)


def fetched(name, **access):
    dataset = CATALOG[name]
    fetch(dataset, Access(**access), dataset.path)
    return pd.read_parquet(dataset.path) if dataset.kind == "table" else dict(np.load(dataset.path))


def zipped(ratings):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("ml-100k/u.data", ratings)
    return buffer.getvalue()


@pytest.fixture
def ratings(server, monkeypatch):
    """The data set's name, its mirror, and the path of the large file on the server."""
    monkeypatch.setattr(
        movielens, "RATINGS", replace(movielens.RATINGS, md5=md5(RATINGS).hexdigest())
    )
    server.files["/ml-100k.zip"] = zipped(RATINGS)
    return "movielens-100k", f"{server.url}/ml-100k.zip", "/ml-100k.zip"


@pytest.fixture
def cifar(server, monkeypatch):
    """An archive in the real format, whose checksums replace those that torchvision expects."""
    red = np.repeat(np.array([[255, 0, 0]], np.uint8), 1024, axis=1)  # Stored plane by plane.
    names = [name for name, _ in CIFAR10.train_list + CIFAR10.test_list]
    members = {name: pickle.dumps({"data": red, "labels": [n]}) for n, name in enumerate(names)}
    members["batches.meta"] = pickle.dumps({"label_names": list("abcdefghij")})
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as archive:
        for name, content in members.items():
            entry = tarfile.TarInfo(f"{CIFAR10.base_folder}/{name}")
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    sums = [[name, md5(content).hexdigest()] for name, content in members.items()]
    monkeypatch.setattr(CIFAR10, "train_list", sums[:5])
    monkeypatch.setattr(CIFAR10, "test_list", sums[5:6])
    monkeypatch.setitem(CIFAR10.meta, "md5", sums[6][1])
    monkeypatch.setattr(CIFAR10, "tgz_md5", md5(buffer.getvalue()).hexdigest())
    server.files["/cifar.tar.gz"] = buffer.getvalue()
    return "cifar-10", f"{server.url}/cifar.tar.gz", "/cifar.tar.gz"


def serve_openml(server, dataset_id):
    folder = REAL_DATA / f"openml/{dataset_id}"
    description = re.sub(
        rb"(?<=url>)https?://[^/]+", server.url.encode(), (folder / "description.xml").read_bytes()
    )
    path = re.search(rf"<oml:url>{server.url}([^<]+)", description.decode())[1]
    server.files[f"/api/v1/xml/data/{dataset_id}"] = description
    server.files[path] = (folder / "dataset.arff").read_bytes()
    return path


@pytest.fixture
def table(server):
    return "credit-g", server.url, serve_openml(server, 31)


@pytest.fixture(params=["ratings", "cifar", pytest.param("table", marks=needs_real_data)])
def source(request):
    return request.getfixturevalue(request.param)


def test_cifar_comes_out_as_rows_columns_and_channels(cifar):
    arrays = fetched("cifar-10", mirror=cifar[1])
    assert (arrays["train_x"] == [255, 0, 0]).all()
    assert arrays["train_x"].shape == (5, 32, 32, 3)
    assert (arrays["train_y"].tolist(), arrays["test_y"].tolist()) == ([0, 1, 2, 3, 4], [5])


@needs_real_data
@pytest.mark.parametrize(("name", "dataset_id"), [("credit-g", 31), ("spambase", 44)])
def test_a_table_equals_openmls_own_parquet_copy(server, name, dataset_id):
    serve_openml(server, dataset_id)
    theirs = pd.read_parquet(REAL_DATA / f"openml/{dataset_id}/dataset.pq")
    assert fetched(name, mirror=server.url).to_dict("list") == theirs.to_dict("list")


@needs_real_data
def test_movielens_arrives_complete_from_a_zip(server):
    server.files["/ml.zip"] = zipped((REAL_DATA / "movielens/ml-100k/u.data").read_bytes())
    matrix = fetched("movielens-100k", mirror=f"{server.url}/ml.zip")
    assert (len(matrix["values"]), matrix["rows"].max(), matrix["columns"].max()) == (
        100_000,
        942,
        1681,
    )


def test_a_download_is_cached_for_other_experiments_unless_damaged(
    server, source, tmp_path, monkeypatch
):
    name, mirror, path = source
    fetched(name, mirror=mirror)
    server.requests.clear()
    (tmp_path / "experiment").mkdir()
    monkeypatch.chdir(tmp_path / "experiment")
    fetched(name, mirror=mirror)
    assert server.requests == []
    (cached,) = kept_files(tmp_path)
    cached.write_bytes(b"damaged")
    fetched(name, mirror=mirror)
    assert server.requests.count(path) == 1


def kept_files(workspace):
    files = (workspace / "data/downloads").rglob("*")
    return [path for path in files if path.is_file() and path.suffix != ".lock"]


@pytest.mark.parametrize("fault", FAULTS)
def test_a_passing_fault_is_retried(server, source, fault):
    name, mirror, path = source
    server.faults[path] = [fault]
    fetched(name, mirror=mirror)
    assert server.requests.count(path) == 2


@pytest.mark.parametrize("fault", FAULTS)
def test_a_lasting_fault_is_named_and_leaves_no_file(server, source, fault, tmp_path):
    name, mirror, path = source
    server.faults[path] = [fault] * 9
    with pytest.raises(UserError, match=FAULTS[fault]):
        fetched(name, mirror=mirror)
    assert server.requests.count(path) <= download.ATTEMPTS + 1
    assert {path.suffix for path in kept_files(tmp_path)} <= {".partial"}
    assert not CATALOG[name].path.exists()


@needs_real_data
@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_in_openmls_description_is_named(server, table, fault):
    server.faults["/api/v1/xml/data/31"] = [fault] * 9
    with pytest.raises(UserError, match=r"^could not download openml/31/dataset\.arff \("):
        fetched("credit-g", mirror=server.url)
    assert len(server.requests) == download.ATTEMPTS


@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("kc1", "openml/1067/dataset.arff"),
        ("cifar-10", "cifar10/cifar-10-python.tar.gz"),
        ("movielens-100k", "movielens/ml-100k/u.data"),
    ],
)
def test_with_no_host_or_no_local_copy_it_says_which_file_to_put_where(name, file, tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(
            UserError, match=f"127.0.0.1 is unreachable.*put the file there as {file}"
        ):
            fetched(name, mirror=f"http://me:secret@127.0.0.1:{closed.getsockname()[1]}")
    with pytest.raises(UserError, match=re.escape(f"{tmp_path}/copies/{file} does not exist")):
        fetched(name, local_dir="copies")


@pytest.mark.parametrize("file", ["ml-100k/u.data", "ml-100k.zip"])
def test_a_local_copy_replaces_the_network_and_is_never_touched(server, ratings, file, tmp_path):
    path = tmp_path / "copies/movielens" / file
    path.parent.mkdir(parents=True)
    pack = zipped if file.endswith("zip") else bytes
    path.write_bytes(pack(RATINGS))
    matrix = fetched("movielens-100k", local_dir="copies", mirror=ratings[1])
    assert [array.tolist() for array in matrix.values()] == [[0, 2], [1, 0], [5, 2]]

    path.write_bytes(edited := pack(RATINGS[:20]))
    with pytest.raises(UserError, match=f"{file} is not the published file: its md5 checksum"):
        fetched("movielens-100k", local_dir="copies", mirror=ratings[1])
    assert (path.read_bytes(), server.requests) == (edited, [])


@needs_real_data
def test_a_mirror_in_params_reaches_the_fetch_stage(server, table, tmp_path):
    changes = {"tabular.datasets": ["credit-g"], "data.mirrors.openml": server.url}
    study = Project.create(tmp_path / "study", changes)
    study.run("dvc", "repro", "fetch@openml")
    assert pd.read_parquet(study.root / "data/raw/openml/credit-g.parquet").shape == (1000, 21)
    assert (study.root / "data/downloads/openml/31/dataset.arff").exists()


@needs_real_data
def test_any_openml_id_takes_its_target_and_checksum_from_the_server(server):
    address = f"{server.url}/data/31.arff"
    description = (REAL_DATA / "openml/31/description.xml").read_text(encoding="utf-8")
    description = re.sub(r"<oml:url>.*?</oml:url>", f"<oml:url>{address}</oml:url>", description)
    description = re.sub(r"<oml:(parquet|minio)_url>.*?_url>", "", description)
    unused = "<oml:ignore_attribute>age,absent</oml:ignore_attribute><oml:status>"
    server.files["/api/v1/xml/data/31"] = description.replace("<oml:status>", unused).encode()
    server.files["/data/31.arff"] = (REAL_DATA / "openml/31/dataset.arff").read_bytes()
    dataset = dataset_of({"openml": 31}, "table")
    for _ in range(2):
        understood = fetch(dataset, Access(mirror=server.url), dataset.path)
    assert len(server.requests) == 2
    assert "1,000 rows; 6 numeric columns" in understood
    assert "2 classes of class (bad 300, good 700); left out: age (dropped)" in understood

    # Another server is asked anew, and its own address is used.
    server.files["/m/api/v1/xml/data/31"] = description.replace("/data/31.", "/m/31.").encode()
    server.files["/m/31.arff"] = server.files.pop("/data/31.arff")
    Path("data/downloads/openml/31/dataset.arff").unlink()
    dataset = dataset_of({"openml": 31, "target": -1, "missing": ["radio/tv"]}, "table")
    assert "280 missing values" in fetch(dataset, Access(mirror=f"{server.url}/m"), dataset.path)


def test_an_openml_id_in_a_local_folder_needs_its_target_named(tmp_path):
    rows = "".join(f"{row % 4},{'ab'[row % 2]}\n" for row in range(12))
    (file := tmp_path / "local/openml/7/dataset.arff").parent.mkdir(parents=True)
    file.write_text(f"@relation r\n@attribute x real\n@attribute y {{a,b}}\n@data\n{rows}")
    with pytest.raises(UserError, match=r"names no target; write .* with one of x, y"):
        fetch(dataset_of(7, "table"), Access(local_dir="local"), tmp_path / "out")
    named = dataset_of({"openml": 7, "target": "y"}, "table")
    assert "12 rows" in fetch(named, Access(local_dir="local"), named.path)
    assert dataset_of(44, "table").name == "spambase"


def test_an_unknown_id_is_told_from_a_failing_server(server):
    server.files[path := "/api/v1/xml/data/7"] = b""
    for fault, cause in (
        ("unknown", "no public data set 7; check the id"),
        ("error", "may be down"),
    ):
        server.faults[path] = [fault] * 3
        with pytest.raises(UserError, match=cause):
            fetch(dataset_of(7, "table"), Access(mirror=server.url), Path("out"))


def test_a_slow_and_stalling_host_is_never_asked_for_a_byte_twice(server, monkeypatch, capsys):
    monkeypatch.setattr("spgd.running.progress.SECONDS_BETWEEN_LINES", 0)
    server.files["/big"] = content = np.random.default_rng(0).bytes(2**20)
    server.resumes, server.faults["/big"] = True, ["stall", *["truncated"] * 4, *["error"] * 3]
    file = download.Published("big", md5(content).hexdigest(), "cifar10")
    with pytest.raises(UserError, match="1,015,808 bytes are kept, and the next run goes on"):
        download.obtain(file, Access(), lambda: f"{server.url}/big")
    assert download.obtain(file, Access(), lambda: f"{server.url}/big").read_bytes() == content
    assert server.starts == [2**20 - 2 ** (20 - n) for n in range(6)]
    assert "big: 50%, about " in capsys.readouterr().out


def test_an_expired_certificate_is_named_and_never_accepted(server, ratings, monkeypatch):
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=test")
    dates = datetime(2020, 1, 1), datetime(2021, 1, 1)
    certificate = x509.CertificateBuilder(name, name, key.public_key(), 1, *dates).add_extension(
        x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), critical=False
    )
    pem, layout = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    Path("host.pem").write_bytes(
        certificate.sign(key, hashes.SHA256()).public_bytes(pem)
        + key.private_bytes(pem, layout, serialization.NoEncryption())
    )
    (context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain("host.pem")
    server.get_request = lambda: (context.wrap_socket(server.socket.accept()[0], True), ("", 0))
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", "host.pem")
    with pytest.raises(
        UserError, match=r"127.0.0.1 has expired.*data.mirrors.movielens.*local_dir"
    ):
        fetched("movielens-100k", mirror=ratings[1].replace("http", "https"))
    assert server.requests == []
