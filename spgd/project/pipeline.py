"""The dvc.yaml of a study that uses the installed package, and keeping it in step with that."""

import re
from hashlib import sha256
from pathlib import Path

from spgd import paths
from spgd.errors import UserError
from spgd.store.files import write_text

FILES = Path(__file__).with_name("files")
PIPELINE = Path("dvc.yaml")

_HEADER = "# Written by `spgd init`, and kept up to date until you edit it. Checksum: "
_FIRST_STAGE = f"""stages:
  package:
    desc: Link to the installed spgd, so that DVC sees which parts an upgrade changes.
    cmd: python -m spgd.stages.package
    outs:
      - {paths.PACKAGE_PROBE.as_posix()}:
          cache: false
      - {paths.PACKAGE_LINK.parent.as_posix()}:
          cache: false

"""


def pipeline_text() -> str:
    """This repository's own, with its dependencies on spgd/ pointed at the installed package."""
    own = (FILES / "pipeline.yaml").read_text(encoding="utf-8")
    linked = re.sub(r"(?m)^( +- )spgd/", rf"\1{paths.PACKAGE_LINK.as_posix()}/", own)
    body = linked.replace("stages:\n", _FIRST_STAGE, 1)
    return f"{_HEADER}{_checksum(body)}\n{body}"


def is_ours(text: str) -> bool:
    return text.startswith(_HEADER)


def upgrade_pipeline() -> None:
    """Stop the run if the installed package has another pipeline than the study."""
    text, wanted = PIPELINE.read_text(encoding="utf-8"), pipeline_text()
    header, _, body = text.partition("\n")
    if not is_ours(text) or wanted.startswith(header):
        return
    if header != _HEADER + _checksum(body):
        raise UserError(
            "dvc.yaml is from another version of spgd, and has been edited; move it away, run "
            "`spgd init .`, and make your changes again"
        )
    write_text(paths.workspace() / PIPELINE, wanted)
    raise UserError("dvc.yaml has been brought up to date with the installed spgd; run it again")


def _checksum(text: str) -> str:
    return sha256(text.encode()).hexdigest()[:12]
