"""`keep_alive`: leaves a keeper on each node. The program itself is in keeper/."""
