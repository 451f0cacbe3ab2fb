# shellcheck shell=bash
# Where SSHCLUSTER_GPUS is set, this gives Ray only the free cards, and notes them in that variable.
# It follows cards.sh.
sshcluster_choose_cards() {
    local kind uuid is_taken free='' is_whole=yes others=${RAY_OVERRIDE_RESOURCES-}
    while IFS=$'\t' read -r kind uuid is_taken _; do
        if [[ $kind == error ]]; then
            is_whole=no
            # Told of no GPU, Ray does not ask the driver, on which it would hang too.
            [[ $others ]] && others=", ${others#\{}" || others='}'
            export RAY_OVERRIDE_RESOURCES="{\"GPU\": 0$others"
        elif [[ $kind == card && $is_taken == 1 ]]; then
            is_whole=no
        elif [[ $kind == card ]]; then
            free+=${free:+,}$uuid
        fi
    done < <(sshcluster_cards)
    export SSHCLUSTER_GPUS=$free
    # Some programs, such as older releases of vLLM, cannot read a UUID there.
    [[ $is_whole == yes ]] || export CUDA_VISIBLE_DEVICES=$free
}
[[ ! ${SSHCLUSTER_GPUS-} ]] || sshcluster_choose_cards
