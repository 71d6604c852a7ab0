# needs: git
# Commits, repacks with threads, checks and reads back a repository.
set -euo pipefail
export LC_ALL=C
export HOME=$PWD GIT_CONFIG_NOSYSTEM=1
export GIT_AUTHOR_NAME=a GIT_AUTHOR_EMAIL=a@example.invalid GIT_AUTHOR_DATE='2020-01-01T00:00:00Z'
export GIT_COMMITTER_NAME=a GIT_COMMITTER_EMAIL=a@example.invalid GIT_COMMITTER_DATE='2020-01-01T00:00:00Z'
$RUN git init -q -b main repo
cd repo
for c in $(seq 1 4); do
  for f in $(seq 1 20); do seq "$f" $((1500 + c * f)) | sed "$((c * 9))s/^/edit /" > "f$f.txt"; done
  $RUN git add .
  $RUN git commit -qm "change $c"
done
$RUN git -c pack.threads=2 gc -q --aggressive
$RUN git fsck --strict
$RUN git log -p --stat | sha256sum
$RUN git grep --threads=2 -c 'edit [0-9]*' | sha256sum
$RUN git blame f7.txt | sha256sum
$RUN git rev-parse HEAD
