# Suspended fibers hold trees, while others build strings and hashes.
cat > work.cr <<'END'
class Node
  def initialize(@left : Node?, @right : Node?)
  end

  def size : Int32
    1 + (@left.try(&.size) || 0) + (@right.try(&.size) || 0)
  end
end

def tree(depth : Int32) : Node
  depth == 0 ? Node.new(nil, nil) : Node.new(tree(depth - 1), tree(depth - 1))
end

results = Channel(Int64).new
50.times do |fiber|
  spawn do
    own = tree(12)
    total = 0_i64
    ARGV[0].to_i.times do |round|
      names = Hash(String, Int32).new
      500.times { |i| names["row #{fiber * round + i}"] = i }
      Fiber.yield
      total += tree(12).size + names.keys.join.size
    end
    results.send(total + own.size)
  end
end
puts (1..50).sum(0_i64) { results.receive }
END
CRYSTAL_CACHE_DIR=$PWD/cache crystal build --threads 1 --no-debug work.cr -o work
command="./work $((3 * SCALE))"
