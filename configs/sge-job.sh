#!/bin/bash
# One Ray cluster for the length of one job:  qsub sge-job.sh ARGUMENTS...
# `qconf -spl` lists your site's parallel environments; take one that spans hosts.
#$ -pe spread 2
#$ -l h_rt=1:00:00
#$ -S /bin/bash -cwd -j y

# shellcheck source=/dev/null
source ~/env/bin/activate
exec sshcluster run -- python sweep.py "$@"
