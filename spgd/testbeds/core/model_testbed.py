"""A testbed from a user's model, loss and `Dataset`s."""

import hashlib
import inspect
import json
import sys
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import Dataset, Subset, TensorDataset, default_collate

from spgd import paths
from spgd.errors import UserError, explain
from spgd.optim.precision import PRECISIONS
from spgd.store.arrays import Arrays
from spgd.store.digests import content_digest
from spgd.store.loading import recorder
from spgd.store.reads import noting_reads
from spgd.store.sources import fingerprints
from spgd.study.recipe import KEYS
from spgd.study.rules import Steps, one_of
from spgd.testbeds.core.network import Batch, Network, Objective, chosen_precision
from spgd.testbeds.core.testbed import Hyperparameters, Task, Testbed
from spgd.testbeds.core.trees import moved, tensors_in
from spgd.training.devices import seed_globally

TEST_BATCH = 128
SAMPLED_EXAMPLES = 32
_CPU = torch.device("cpu")


class DatasetNetwork(Network):
    """Examples are read as they are needed, so they may be augmented, or too many for memory.

    The prepared arrays only say which belong to each part: as rows of [data set, example].
    """

    seeded_split = False
    large = True
    testbed: ClassVar[type["ModelTestbed"]]

    def __init__(
        self,
        seeds: Sequence[int],
        data: Sequence[Arrays],
        device: torch.device,
        /,
        *,
        steps: int,
        precision: str,
        **own: Any,
    ) -> None:
        (arrays,), (settings, self.datasets, sample) = data, _load(self.testbed, json.dumps(own))
        self.steps, self.device, self.collate = steps, device, settings.collate
        if sample != arrays["sample_digest"]:
            raise UserError(
                f"{settings.file.name}: datasets() no longer gives the examples that were "
                "prepared; return the files that it reads from files()"
            )
        self.train, self.test = arrays["train_y"], arrays["test_y"]
        self.train_size, self.batches_are_rows = len(self.train), self.collate is default_collate
        has_scores = type(settings).scores is not ModelTestbed.scores
        objective = Objective(settings.loss, settings.scores if has_scores else None)
        seed_globally(seeds[0], _CPU)
        super().__init__(
            settings.model, objective, device, chosen_precision(precision, device, True)
        )

    def minibatch(self, rows: Tensor) -> Batch:
        return self._read(self.train[rows.cpu().numpy()])

    def test_batches(self, size: int | None = None) -> Iterator[Batch]:
        size = size or TEST_BATCH
        return map(self._read, np.split(self.test, range(size, len(self.test), size)))

    def _read(self, rows: np.ndarray) -> Batch:
        dataset: Any = self.datasets[rows[0, 0]]
        examples = rows[:, 1].tolist()
        while type(dataset) is Subset:
            examples = [dataset.indices[each] for each in examples]
            dataset = dataset.dataset
        if type(dataset) is TensorDataset and self.batches_are_rows:
            return moved(dataset[torch.tensor(examples)], self.device)
        return moved(self.collate([dataset[each] for each in examples]), self.device)


@dataclass(frozen=True, kw_only=True)
class ModelTestbed(Testbed, Hyperparameters):
    """Define `model`, `loss` and `datasets`. Any fields of a subclass are keys of its block."""

    compared = ("test_loss", "final_loss")
    collate = staticmethod(default_collate)
    block_defaults: ClassVar[dict[str, Any]] = {"seeds": 5, "eps": 1e-3, "batch_size": 64}
    file: ClassVar[Path]

    steps: Steps
    precision: Annotated[str, one_of(*PRECISIONS)] = "float32"

    def __init_subclass__(cls) -> None:
        taken = {*dir(ModelTestbed), *KEYS, "file", "problem"} - {
            f.name for f in fields(ModelTestbed)
        }
        for name in (
            n
            for n, hint in inspect.get_annotations(cls).items()
            if n in taken and "ClassVar" not in str(hint)
        ):
            raise TypeError(
                f"a field of Settings cannot be called {name}, which spgd uses; rename it"
            )
        cls.file = Path(sys.modules[cls.__module__].__file__ or "")
        cls.problem = type(cls.file.stem, (DatasetNetwork,), {"testbed": cls})

    @abstractmethod
    def model(self) -> nn.Module:
        """A new, untrained one. The global generators have been seeded."""

    @abstractmethod
    def loss(self, outputs: Any, targets: Any) -> Tensor:
        """The mean over a batch."""

    @abstractmethod
    def datasets(self) -> Sequence[Dataset]:
        """Training and test, or training, validation and test. An example is (input, target)."""

    def scores(self, outputs: Tensor, targets: Tensor) -> dict[str, Any]:
        """Measured on the whole test part, besides `test_loss`."""
        return {}

    def tasks(self) -> list[Task]:
        setup = {"steps": self.steps, "precision": self.precision} | self._own_settings()
        return [Task(name=self.file.stem, data=self.file.stem, hyper=self, setup=setup)]

    def prepare(self, data: str, seed: int) -> Arrays:
        _, datasets, sample = _load(type(self), json.dumps(self._own_settings()))
        names = ("train", "val", "test") if len(datasets) == 3 else ("train", "test")
        files = [content_digest(paths.locate(file)) for file in self.files()]
        return {"sample_digest": np.array(sample), "files": np.array(" ".join(files))} | {
            f"{name}_y": np.stack(np.broadcast_arrays(number, np.arange(len(dataset))), axis=1)
            for number, (name, dataset) in enumerate(zip(names, datasets, strict=True))
        }

    def _own_settings(self) -> dict[str, Any]:
        shared = {each.name for each in fields(ModelTestbed)}
        return {f.name: getattr(self, f.name) for f in fields(self) if f.name not in shared}


@lru_cache(maxsize=1)
def _load(kind: type[ModelTestbed], own: str) -> tuple[ModelTestbed, Sequence[Any], str]:
    """The user's methods, their data sets, and a hash of some examples.

    The data is the same for every seed, even if it is drawn or split at random. The methods get
    only the user's own fields, since a change to any other would not make a cell stale.
    """
    seed_globally(0, _CPU)
    settings, name = object.__new__(kind), kind.file.name
    vars(settings).update(json.loads(own))
    try:
        with noting_reads(recorder.sources):
            datasets: Any = settings.datasets()
            sample = _sample_digest(settings, datasets)
    except UserError:
        raise
    except Exception as error:
        raise UserError(f"{name}: datasets() failed: {explain(error)}") from error
    folders = (folder for dataset in datasets for folder in _image_folders(dataset))
    recorder.sources |= fingerprints(f"data:{paths.portable(each.absolute())}" for each in folders)
    return settings, datasets, sample


def _sample_digest(settings: ModelTestbed, datasets: Any) -> str:
    name, sample = settings.file.name, hashlib.sha256()
    if not (isinstance(datasets, list | tuple) and len(datasets) in (2, 3)):
        raise UserError(f"{name}: datasets() must return (train, test) or (train, val, test)")
    if not all(hasattr(each, "__getitem__") and len(each) for each in datasets):
        raise UserError(f"{name}: each of datasets() must be a Dataset that has examples")
    for dataset in datasets:
        picks = np.linspace(0, len(dataset) - 1, SAMPLED_EXAMPLES, dtype=int).tolist()
        batch = settings.collate([dataset[each] for each in picks])
        if not (isinstance(batch, list | tuple) and len(batch) > 1):
            raise UserError(f"{name}: an example of datasets() must be (input, target)")
        # Coarsely, since the last bits of computed examples may differ between machines.
        numbers = (each.double().flatten() for each in tensors_in(batch))
        sums = [f"{x @ torch.linspace(1, 2, len(x), dtype=x.dtype):.4g}" for x in numbers]
        sample.update(repr([len(dataset), sums]).encode())
    return sample.hexdigest()


def _image_folders(dataset: Any) -> Iterator[Path]:
    """Of torchvision's `ImageFolder` and its kin, which read their files late."""
    if hasattr(dataset, "samples") and hasattr(dataset, "root"):
        yield Path(dataset.root)
    for inner in getattr(dataset, "datasets", [getattr(dataset, "dataset", None)]):
        yield from () if inner is None else _image_folders(inner)
