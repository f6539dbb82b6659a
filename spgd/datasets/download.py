"""Getting hold of a published file, and making sure that it is the right one."""

import hashlib
import time
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import TypeVar
from urllib.parse import urlsplit

import requests
from filelock import FileLock
from tqdm import tqdm

from spgd import paths
from spgd.datasets.sources import Access
from spgd.errors import UserError

# Together these give up on a host that never answers in about 35 seconds.
ATTEMPTS = 3
TIMEOUT = (5, 10)  # Seconds to connect, and of silence after that.
PAUSE = 1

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
            attempt(lambda: _download(file, locate, cached), file.name, file.source)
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


def attempt(action: Callable[[], Result], name: str, source: str) -> Result:
    """Try a few times to get the file of that name, or to find out about it."""
    for number in range(ATTEMPTS):
        time.sleep(PAUSE * number)
        try:
            return action()
        except (BadDownload, requests.RequestException) as error:
            cause = _describe(error)
    raise UserError(
        f"could not download {name} ({cause}); set data.mirrors.{source}, or set "
        f"data.local_dir to a folder and put the file there as {name}"
    )


def _download(file: Published, locate: Callable[[], str], cached: Path) -> None:
    # Only a complete and verified file ever gets the cached name.
    with TemporaryDirectory(dir=cached.parent) as scratch:
        received = Path(scratch, "download")
        _save(locate(), received)
        unpacked = _unzip(received, file, Path(scratch)) if file.zipped else received
        _verify(unpacked, file).replace(cached)


def _save(url: str, path: Path) -> None:
    with requests.get(url, stream=True, timeout=TIMEOUT) as response, path.open("wb") as out:
        response.raise_for_status()
        length = response.headers.get("Content-Length", "")
        total = int(length) if length.isdecimal() else None
        # With disable=None, the bar shows only on a terminal.
        with tqdm(total=total, unit="B", unit_scale=True, disable=None) as bar:
            for chunk in response.iter_content(2**16):
                bar.update(out.write(chunk))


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
        return f"the certificate of {host} could not be verified"
    if isinstance(error, requests.exceptions.ChunkedEncodingError):
        return "the transfer broke off"
    if "timed out" in str(error):
        return f"{host} timed out"
    return f"{host} is unreachable"
