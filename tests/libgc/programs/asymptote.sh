# Fits and intersects paths, and builds a tree of structures.
cat > work.asy <<END
struct Node { Node left, right; real weight; }
Node grow(int depth) {
  Node node = new Node;
  node.weight = depth;
  if (depth > 0) { node.left = grow(depth - 1); node.right = grow(depth - 1); }
  return node;
}
real total(Node node) { return node == null ? 0 : node.weight + total(node.left) + total(node.right); }
Node keeper = grow(13);
for (int round = 1; round <= $((4 * SCALE)); ++round) {
  guide curve;
  for (int i = 0; i < 200; ++i) curve = curve .. (i, 10 * sin(i * round / 7));
  path fitted = curve;
  string[] words;
  for (int i = 0; i < 2000; ++i) words.push(string(i * round % 977));
  write(string(intersections(fitted, (0, 1) -- (200, 2)).length) + " " + sort(words)[1000] + " ", total(grow(12)));
}
write(total(keeper));
END
command="asy -noV work.asy"
