# needs: bash
# Associative arrays, functions, subshells and pipelines in bash.
set -euo pipefail
export LC_ALL=C
cat > job.bash <<'SH'
declare -A table
flip() { local s=$1; reply=${s#*-}-${s%%-*}; }
for ((i = 0; i < 12000; i++)); do
  flip "key$((i * 7919 % 1009))-$i"
  table[${reply#*-}]+="${reply//1/one} "
  if ((i % 1000 == 0)); then table[sub$i]=$(echo "$reply" | { read -r x; echo "${x^^}"; }); fi
done
for k in "${!table[@]}"; do echo "$k ${table[$k]}"; done
SH
$RUN bash job.bash | sort | sha256sum
