# needs: python3
# JSON and regular expressions, with every Python object taken from malloc.
set -euo pipefail
export LC_ALL=C
cat > job.py <<'PY'
import hashlib, json, random, re
rnd = random.Random(7)
def tree(depth):
    if depth == 0:
        return "leaf%d " % rnd.randrange(10**6) * rnd.randrange(1, 90)
    return {"k%d" % i: [tree(depth - 1), rnd.random()] for i in range(4)}
digest, kept = hashlib.sha256(), []
for step in range(40):
    doc = tree(4)
    text = json.dumps(doc, sort_keys=True)
    assert json.loads(text) == doc
    digest.update(re.sub(r"leaf(\d)(\d+)", r"\2-\1", text[:20000]).encode())
    kept = kept[-20:] + [doc]
digest.update(json.dumps(kept).encode())
print(digest.hexdigest())
PY
export PYTHONMALLOC=malloc
$RUN "$(command -pv python3)" job.py
