#!/bin/bash
# One Ray cluster for the length of one job:  sbatch slurm-job.sh ARGUMENTS...
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=1
#SBATCH --time=1:00:00

# shellcheck source=/dev/null
source ~/env/bin/activate
exec sshcluster run -- python sweep.py "$@"
