"""start_peer.py ARGUMENT...: runs the peer, whose modules are in SSHCLUSTER_CODE as JSON.

Nothing is written, since a look at a host must leave it as it is.
"""

import json
import os
import sys
import types

PACKAGE = "sshcluster.content.peer"

package = sys.modules[PACKAGE] = types.ModuleType(PACKAGE)
for name, source in json.loads(os.environ.pop("SSHCLUSTER_CODE")).items():
    module = sys.modules[f"{PACKAGE}.{name}"] = types.ModuleType(f"{PACKAGE}.{name}")
    setattr(package, name, module)
    exec(compile(source, f"{name}.py", "exec"), vars(module))
package.main.main(*sys.argv[1:])
