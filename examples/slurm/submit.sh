#!/bin/bash
# Builds in N parts on Slurm, and prints the id of the last job. Run it in the project's folder.
#
#   submit.sh N FOLDER [OPTIONS OF wheelforge build]
#
# FOLDER takes the downloads, the parts and the logs. Every node must see it, and it must lie outside the project.
set -euo pipefail
usage="usage: submit.sh N FOLDER [OPTIONS OF wheelforge build]"
count="${1:?$usage}"
folder="$(realpath -m "${2:?$usage}")"
shift 2
job="$(dirname "$0")/job.sbatch"

mkdir -p "$folder"/downloads/{environments,packages,repodata,wheels}
run="$(mktemp -d "$folder/run-XXXXXX")"
# In the name of a log, Slurm fills in patterns such as %j. It reads %% as %.
logs="${run//%/%%}"

array="$(sbatch --parsable --array="1-$count" --output="$logs/part-%a.log" "$job" part "$run" "$@")"
# afterany: also after a part that failed, timed out or lost its node.
sbatch --parsable --dependency="afterany:${array%;*}" --output="$logs/build.log" "$job" build "$run" "$@"
