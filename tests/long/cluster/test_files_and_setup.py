"""File mounts, over the pairs of a transport and a copier that CI leaves out."""

import pytest

from tests.hosts.cluster.test_files_and_setup import (
    mounts_are_filtered_incremental_and_delete_nothing,
)


@pytest.mark.parametrize(("transport", "has_rsync"), [("paramiko", False), ("openssh", True)])
def test_mounts_are_filtered_incremental_and_delete_nothing(lab, transport, has_rsync):
    mounts_are_filtered_incremental_and_delete_nothing(lab, transport, has_rsync)
