# needs: perl
# Hashes, closures, substitutions and strings shortened from the front in Perl.
set -euo pipefail
export LC_ALL=C
cat > job.pl <<'PL'
use strict; use warnings; use Digest::MD5; use Data::Dumper;
$Data::Dumper::Sortkeys = 1;
my ($md5, @kept) = (Digest::MD5->new);
for my $round (1 .. 8) {
    my %h;
    for my $i (1 .. 4000) {
        my $s = "item-$round-$i " x (1 + $i % 9);
        substr($s, 0, 3) = '';
        $s =~ s/(\d+)-(\d+)/$2:$1/;
        push @{ $h{ $i % 311 } }, { text => $s, len => sub { length $s } };
    }
    push @kept, \%h;
    shift @kept if @kept > 4;
    $md5->add(Dumper([ map { [ $_->{text}, $_->{len}->() ] } @{ $kept[0]{$round} } ]));
}
print $md5->hexdigest, "\n";
PL
$RUN perl job.pl
