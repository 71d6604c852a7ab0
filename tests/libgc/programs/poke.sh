# Maps records from a memory buffer, and builds arrays and strings from them.
cat > work.pk <<END
type Record = struct { uint<16> id; uint<8>[6] data; };
var space = open ("*records*");
var sum = 0UL;
for (var i = 0; i < $((500 * SCALE)); i++) {
  var at = (i % 256) * 8#B;
  uint<16> @ space : at = i;
  var record = Record @ space : at;
  var words = string[] ();
  for (var j = 0; j < 8; j++) words += [format ("%i32d", i * j)];
  sum += record.id + words[7]'length;
}
printf ("%u64d\n", sum);
END
command="poke -q --quiet --no-hserver -L work.pk"
