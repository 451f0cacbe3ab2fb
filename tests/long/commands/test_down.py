"""`down` knows a cluster that it did not start."""

from tests.hosts.commands.test_down import a_busy_cluster_goes_and_the_bystanders_stay
from tests.lab.cluster import OLD_RAY


def test_an_old_ray_that_was_started_by_hand_goes_and_the_bystanders_stay(lab):
    a_busy_cluster_goes_and_the_bystanders_stay(lab, OLD_RAY, by_hand=True)
