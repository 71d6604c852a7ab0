# Builds, merges and sorts attribute sets, and makes many short-lived thunks.
cat > work.nix <<'END'
{ rounds }: with builtins;
let
  fib = n: if n < 2 then n else fib (n - 1) + fib (n - 2);
  table = seed: listToAttrs (genList (i: { name = "k${toString (i * seed)}"; value = { n = i; l = genList (j: i + j) 8; }; }) 2000);
  weigh = set: foldl' (sum: entry: sum + foldl' add entry.n entry.l) 0 (attrValues set);
  round = seed: let merged = table seed // table (seed + 1); in
    weigh merged + stringLength (concatStringsSep "," (sort lessThan (attrNames merged))) + fib 18;
in toJSON (genList (i: round (i + 1)) rounds)
END
command="nix-instantiate --store dummy:// --eval --strict --arg rounds $((10 * SCALE)) work.nix"
