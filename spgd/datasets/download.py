"""Getting hold of a published file, and making sure that it is the right one."""

import hashlib
import math
import time
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import TypeVar
from urllib.parse import urlsplit

import requests
from filelock import FileLock

from spgd import paths
from spgd.datasets.sources import Access
from spgd.errors import UserError
from spgd.running.progress import progress_bar

ATTEMPTS = 3
"""In a row that bring nothing new."""
TIMEOUT = (5, 15)  # Seconds to connect, and of silence after that.
PAUSE = 1
CHUNK = 2**13
"""In bytes. A stall loses the one that is under way."""

Result = TypeVar("Result")


class BadDownload(Exception):
    """This attempt did not yield the file; another might."""


@dataclass(frozen=True)
class Published:
    name: str
    """Its path within `data.local_dir`, and within the download cache."""
    md5: str | None
    """None for a local copy of which nothing is known."""
    source: str
    zipped: bool = False
    """Whether it is published inside a zip file of its folder."""


def obtain(file: Published, access: Access, locate: Callable[[], str]) -> Path:
    """Return a verified copy. `locate` gives its address, and is called only to download it."""
    cached = paths.workspace() / paths.DOWNLOADS / file.name
    cached.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{cached}.lock"):
        if access.local_dir is not None:
            return _local(file, paths.workspace() / Path(access.local_dir).expanduser(), cached)
        if not _is_valid(cached, file):
            partial = Path(f"{cached}.partial")
            attempt(
                lambda: _download(file, locate, partial, cached),
                file.name,
                file.source,
                lambda: _size(partial),
            )
    return cached


def _local(file: Published, folder: Path, cached: Path) -> Path:
    plain = folder / file.name
    archive = plain.parent.with_suffix(".zip")
    try:
        if plain.is_file():
            _verify(plain, file)
            return plain
        if file.zipped and archive.is_file():
            with TemporaryDirectory(dir=cached.parent) as scratch:
                return _verify(_unzip(archive, file, Path(scratch)), file).replace(cached)
    except BadDownload as error:
        found = plain if plain.is_file() else archive
        raise UserError(f"data.local_dir: {found} is not the published file: {error}") from None
    raise UserError(f"data.local_dir: {plain} does not exist; put the published file there")


def attempt(
    action: Callable[[], Result], name: str, source: str, received: Callable[[], int] = int
) -> Result:
    """Try to get the file of that name, or to find out about it, for as long as more arrives."""
    failures, most = 0, received()
    while failures < ATTEMPTS:
        time.sleep(PAUSE * failures)
        try:
            return action()
        except (BadDownload, requests.RequestException) as error:
            cause = _describe(error)
        failures, most = 0 if received() > most else failures + 1, max(most, received())
    kept = f"; {received():,} bytes are kept, and the next run goes on from there" * bool(
        received()
    )
    raise UserError(
        f"could not download {name} ({cause}); set data.mirrors.{source}, or set "
        f"data.local_dir to a folder and put the file there as {name}{kept}"
    )


def _download(file: Published, locate: Callable[[], str], partial: Path, cached: Path) -> None:
    """Only a complete and verified file ever gets the cached name."""
    _save(locate(), partial, file.name)
    with TemporaryDirectory(dir=cached.parent) as scratch:
        received = partial.replace(Path(scratch, "download"))  # If it is wrong, it is dropped.
        unpacked = _unzip(received, file, Path(scratch)) if file.zipped else received
        _verify(unpacked, file).replace(cached)


def _save(url: str, path: Path, name: str) -> None:
    """From where an earlier attempt ended, if the server can do that."""
    headers = {"Accept-Encoding": "identity"}
    headers |= {"Range": f"bytes={_size(path)}-"} if _size(path) else {}
    with requests.get(url, headers=headers, stream=True, timeout=TIMEOUT) as response:
        if _size(path) and response.status_code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            return  # There is no more.
        response.raise_for_status()
        resumes = response.status_code == HTTPStatus.PARTIAL_CONTENT
        with path.open("ab" if resumes else "wb") as out, progress_bar(name) as report:
            length = response.headers.get("Content-Length", "")
            start, total = out.tell(), int(length) if length.isdecimal() else math.inf
            for chunk in response.iter_content(CHUNK):
                out.write(chunk)
                report((out.tell() - start) / total)


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _unzip(archive: Path, file: Published, folder: Path) -> Path:
    member = "/".join(PurePosixPath(file.name).parts[-2:])
    try:
        with zipfile.ZipFile(archive) as opened:
            return Path(opened.extract(member, folder))
    except (zipfile.BadZipFile, KeyError):
        raise BadDownload(f"it is not a whole zip file that holds {member}") from None


def _is_valid(path: Path, file: Published) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as content:
        digest = hashlib.file_digest(content, lambda: hashlib.md5(usedforsecurity=False))
    return file.md5 in (None, digest.hexdigest())


def _verify(path: Path, file: Published) -> Path:
    if not _is_valid(path, file):
        raise BadDownload(
            f"its md5 checksum is not {file.md5}, so it was cut short, edited or saved anew"
        )
    return path


def _describe(error: Exception) -> str:
    """The cause in a few words, and without the address, which may hold a password."""
    if not isinstance(error, requests.RequestException):
        return str(error)
    if error.response is not None:
        return f"HTTP {error.response.status_code}"
    host = urlsplit(str(error.request.url)).hostname if error.request else "the host"
    if isinstance(error, requests.exceptions.SSLError):
        if "expired" in str(error):
            return f"the certificate of {host} has expired, which its owner may yet mend"
        return f"the certificate of {host} could not be verified"
    if isinstance(error, requests.exceptions.ChunkedEncodingError):
        return "the transfer broke off"
    if "timed out" in str(error):
        return f"{host} timed out"
    return f"{host} is unreachable"
