# Hosts that differ, some of which may be off.
cluster_name: mixed

provider:
  type: local
  head_ip: head
  worker_ips:
    - w[1-2]         # a range
    - bob@w3:2222    # another login
  sshcluster:
    hosts:
      "*":
        activate: source ~/env/bin/activate
      head:
        cpus: 0      # keep tasks off the head
      w[1-2]:
        resources: {scanner: 1}
        labels: {room: b12}
        env: {DATA_DIR: /data}

auth:
  ssh_user: lab

# With two of the three workers, `up` goes on and exits 3.
min_workers: 2

# The start commands are left out, so they are Ray's defaults.
