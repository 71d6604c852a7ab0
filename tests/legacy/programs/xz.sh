# needs: xz-utils
# Threaded compression and decompression in many small blocks.
set -euo pipefail
export LC_ALL=C
seq 1 500000 > in.txt
$RUN xz -T2 -1 --block-size=256KiB -c in.txt > in.xz
$RUN xz -T2 -dc in.xz | sha256sum
sha256sum < in.txt
