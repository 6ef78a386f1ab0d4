"""The releases of torch that `make matrix` tests."""

from tests.matrix.libraries import Release

RELEASES = (
    Release(
        "torch-2.4",
        "torch 2.4.1",
        "3.12",
        conda=("pytorch=2.4.1=cpu*",),
        pip=("mpich==5.0.2",),
        backend="torch-gloo",
    ),
    Release(
        "torch-2.14",
        "torch 2.14.1",
        "3.13",
        conda=("pytorch=2.14.1=cpu*",),
        pip=("mpich==5.0.2",),
        backend="torch-gloo",
        newest=True,
    ),
)
