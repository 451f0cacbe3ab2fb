# A lab's own two machines, and 72 more workers from Grid Engine's 24-hour slots.
cluster_name: pool

provider:
  type: local
  head_ip: pc04
  worker_ips: [pc05]
  sshcluster:
    scheduler:
      type: sge
      workers: 72
      walltime: "24:00:00"
      queue: long.q
      # pc04 is no submit host.
      submit_host: grid-login

min_workers: 1

head_start_ray_commands:
  - source ~/env/bin/activate && ray start --head --port=6379
worker_start_ray_commands:
  - source ~/env/bin/activate && ray start --address=$RAY_HEAD_IP:6379
