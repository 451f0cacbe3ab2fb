# Three lab PCs, each with Ray in a venv at ~/env.
cluster_name: lab

provider:
  type: local
  head_ip: head
  worker_ips: [w1, w2]

auth:
  ssh_user: lab

# Each entry runs in a shell of its own, so the venv is activated on the line that starts Ray.
# No `ray stop` is needed: sshcluster stops this cluster's old Ray, and only that.
head_start_ray_commands:
  - source ~/env/bin/activate && ray start --head --port=6379
worker_start_ray_commands:
  - source ~/env/bin/activate && ray start --address=$RAY_HEAD_IP:6379
