"""The released libraries that `make matrix` tests, by name."""

from tests.matrix.releases import mpich, open_mpi, torch

RELEASES = {release.name: release for release in (*open_mpi.RELEASES, *mpich.RELEASES, *torch.RELEASES)}
