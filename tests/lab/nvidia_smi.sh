#!/bin/bash
# A stand-in for nvidia-smi, after its manual and `--help-query-gpu`. It reads the folder that it is
# in: `settings` is shell, and each file in users/ is named CARD.PID and holds "MIB LOAD PROGRAM".
folder=$(dirname "$(readlink -f "$0")")
count=3 model='NVIDIA GeForce RTX 3090' capability=8.6 driver=570.133.07 display=Disabled
idle_mib=1 hides_others=''
# shellcheck disable=SC1091
source "$folder/settings"
uuid() { echo "GPU-$1a7c1e52-0b3d-4f6e-9a8b-1c2d3e4f5a6b"; }

processes=()
for ((card = 0; card < count; card++)); do
    used[card]=$idle_mib load[card]=0
    for file in "$folder/users/$card".*; do
        pid=${file##*.}
        # A signal tells of a process even where /proc hides it.
        [[ -e $file && $(LC_ALL=C kill -0 "$pid" 2>&1) != *'No such process'* ]] || continue
        read -r mib percent program <"$file"
        ((used[card] += mib, load[card] += percent))
        [[ $hides_others && ! -O $file ]] || processes+=("$card $pid $mib $program")
    done
done

print_fields() {
    local field line=''
    for field in ${1//,/ }; do
        if [[ ! -v row[$field] ]]; then
            printf 'Field "%s" is not a valid field to query.\n\n' "$field"
            exit 2
        fi
        line+="${line:+, }${row[$field]}"
    done
    echo "$line"
}

declare -A row
case $1 in
-L)
    for ((card = 0; card < count; card++)); do echo "GPU $card: $model (UUID: $(uuid $card))"; done
    ;;
--query-gpu=*)
    for ((card = 0; card < count; card++)); do
        row=([index]=$card [uuid]=$(uuid $card) [name]=$model [driver_version]=$driver
            [memory.used]=${used[card]} [memory.total]=24576 [utilization.gpu]=${load[card]}
            [display_active]=$display)
        ((${driver%%.*} < 510)) || row[compute_cap]=$capability
        print_fields "${1#*=}"
    done
    ;;
--query-compute-apps=*)
    for process in "${processes[@]}"; do
        read -r card pid mib program <<<"$process"
        row=([gpu_uuid]=$(uuid "$card") [pid]=$pid [used_memory]=$mib [process_name]=$program)
        print_fields "${1#*=}"
    done
    ;;
*) exit 2 ;;
esac
