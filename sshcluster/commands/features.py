"""The features, in the order in which they are asked. docs/architecture.md says how to add one."""

from sshcluster.features.data.feature import Datasets
from sshcluster.features.environment.feature import ShippedEnvironment
from sshcluster.features.gpus.feature import FreeGpus
from sshcluster.features.jobs.feature import Jobs
from sshcluster.features.keep_alive.feature import KeepAlive
from sshcluster.features.logs.feature import LogBudget
from sshcluster.features.mounts.feature import RelayedMounts
from sshcluster.features.storage.feature import SharedStorage
from sshcluster.features.tls.feature import Encryption

FEATURES = (
    LogBudget,
    Datasets,
    ShippedEnvironment,
    RelayedMounts,
    SharedStorage,
    Encryption,
    FreeGpus,
    KeepAlive,
    Jobs,
)
