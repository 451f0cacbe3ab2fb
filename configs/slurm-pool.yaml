# A permanent head whose workers are SLURM jobs. `sshcluster watch` replaces them as they expire.
cluster_name: pool

provider:
  type: local
  head_ip: ada@login1
  sshcluster:
    scheduler:
      type: slurm
      workers: 16
      cpus: 8
      memory: 32G
      walltime: "24:00:00"
      queue: batch
      directives: [--account=lab]

# `up` returns once these have joined; the others join when the queue gets to them.
min_workers: 2

# The head is a shared machine, so it takes no tasks.
head_start_ray_commands:
  - source ~/env/bin/activate && ray start --head --port=6379 --num-cpus=0
worker_start_ray_commands:
  - source ~/env/bin/activate && ray start --address=$RAY_HEAD_IP:6379
