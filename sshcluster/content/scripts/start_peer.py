"""start_peer.py ARGUMENT...: runs the peer, whose modules are in SSHCLUSTER_CODE as JSON.

Nothing is written, since a look at a host must leave it as it is.
"""

import json
import os
import sys
import types

for path, source in json.loads(os.environ.pop("SSHCLUSTER_CODE")).items():
    name = "sshcluster." + path.replace("/", ".")
    parent, _, last = name.rpartition(".")
    module = sys.modules[name] = types.ModuleType(name)
    setattr(sys.modules.setdefault(parent, types.ModuleType(parent)), last, module)
    exec(compile(source, f"{path}.py", "exec"), vars(module))
module.main(*sys.argv[1:])
