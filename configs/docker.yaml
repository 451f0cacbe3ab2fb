# Ray in a container on each host, with the project's code inside it.
cluster_name: boxed

provider:
  type: local
  head_ip: head
  worker_ips: [w1]

auth:
  ssh_user: lab

docker:
  image: rayproject/ray:latest
  container_name: ray
  run_options:
    - --ulimit nofile=16384

# Path in the container: path on your machine.
file_mounts:
  ~/project: .
rsync_exclude: [.git]
rsync_filter: [.gitignore]

# Runs once in each new container, and again when it or the mounted files change.
setup_commands:
  - test ! -e ~/project/requirements.txt || pip install -r ~/project/requirements.txt
