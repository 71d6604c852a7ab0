# Trees, strings, hash tables and locks, which have finalizers, on two threads.
cat > work.neko <<'END'
var spawn = $loader.loadprim("std@thread_create", 2);
var new_lock = $loader.loadprim("std@lock_create", 0);
var release = $loader.loadprim("std@lock_release", 1);
var wait = $loader.loadprim("std@lock_wait", 2);
var rounds = $int($loader.args[0]);
grow = function(depth) { if (depth == 0) null else $array(grow(depth - 1), grow(depth - 1)) };
count = function(tree) { if (tree == null) 1 else 1 + count(tree[0]) + count(tree[1]) };
var work = function(job) {
  var keeper = grow(14);
  var round = 0;
  while (round < rounds) {
    var table = $hnew(16);
    var i = 0;
    while (i < 3000) { $hset(table, "key" + i * job.seed, { n => i, half => i / 2.0 }, null); i += 1; }
    job.sum = (job.sum + $hcount(table) + $hget(table, "key" + round % 3000 * job.seed, null).n + count(grow(13))) % 1000003;
    new_lock();
    round += 1;
  }
  job.sum += count(keeper);
  release(job.done);
};
var first = { seed => 3, sum => 0, done => new_lock() };
var second = { seed => 7, sum => 0, done => new_lock() };
spawn(work, second);
work(first);
wait(second.done, null);
$print(first.sum, " ", second.sum, "\n");
END
nekoc work.neko
command="neko work.n $((15 * SCALE))"
