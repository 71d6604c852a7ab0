# Computes the HOMFLY polynomial of a torus knot, which it describes as the closure of a braid.
cat > work.c <<'END'
#include <homfly.h>
#include <stdio.h>
#include <stdlib.h>

enum { kStrands = 7, kTurns = 8, kCrossings = (kStrands - 1) * kTurns };

int main(int argc, char** argv) {
  static char knot[20000];
  char* end = knot + sprintf(knot, "1 %d", 2 * kCrossings);
  for (int lap = 0, strand = 0; lap < kStrands; ++lap) {
    for (int crossing = 0; crossing < kCrossings; ++crossing) {
      const int left = crossing % (kStrands - 1);
      const int step = strand == left ? 1 : strand == left + 1 ? -1 : 0;
      if (step != 0) end += sprintf(end, " %d %d", crossing, step);
      strand += step;
    }
  }
  for (int crossing = 0; crossing < kCrossings; ++crossing) end += sprintf(end, " %d 1", crossing);
  for (int round = atoi(argv[1]); round > 0; --round) puts(homfly_str(knot));
}
END
cc -O2 work.c -lhomfly -o work
command="./work $((3 * SCALE))"
