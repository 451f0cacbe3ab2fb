# shellcheck shell=bash
# job.sh FOLDER COMMAND...
# A job's entry point. The driver runs in the shipped folder, so that what it writes is not lost in
# Ray's temp dir. A pipe to `tee` would be held open by its children, and end before it on SIGTERM.
cd "$1/work" && exec 9>>../.sshcluster-history || exit
shift
flock -w 30 9 || (($? > 1)) || exit # another attempt still runs; some disks have no locks
grep -q '^stopped' ../.sshcluster-history && exit 1
SSHCLUSTER_ATTEMPT=$(grep -c '^submitted' ../.sshcluster-history)
export SSHCLUSTER_ATTEMPT
# Ray keeps the raylet's pid from a job, but the raylet is among our ancestors.
raylet=$PPID
while ((raylet)) && ! grep -qsx raylet "/proc/$raylet/comm"; do
    raylet=$(sed -n 's/^PPid:\s*//p' "/proc/$raylet/status" 2>/dev/null)
done
trap 'was_signalled=yes' TERM
rm -f ../.sshcluster-ended
echo $$ >../.sshcluster-begun && echo "begun $(date +%s) $(boot)" >&9 && : >>../output.log || exit
sync ../.sshcluster-history
((SSHCLUSTER_ATTEMPT == 1)) || echo "sshcluster: attempt $SSHCLUSTER_ATTEMPT" >>../output.log
tail -c +$(($(stat -c %s ../output.log) + 1)) -s 0.1 -f --pid=$$ ../output.log 9>&- &
"$@" >>../output.log 2>&1 9>&-
status=$?
: >../.sshcluster-ended
sleep 0.2
# A shutdown's SIGTERM and a dead raylet end a script too, and then that is no failure of its own.
((raylet == 0)) || grep -qs '^State:.[RSD]' "/proc/$raylet/status" || was_signalled=yes
[[ ${was_signalled-} ]] || { echo "ended $(date +%s) $status" >&9 && sync ../.sshcluster-history; }
exit $status
