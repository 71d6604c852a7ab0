# Renders a long table of lists and links.
awk -v rows=$((500 * SCALE)) 'BEGIN {
  print "<table border=1>"
  for (i = 1; i <= rows; i++) printf "<tr><td><b>%d</b><td><a href=\"#r%d\">row %d</a><td><ul><li>x<li>y%d</ul>\n", i, i, i * 7919 % 10007, i
  print "</table>"
}' > page.html
command="w3m -dump -cols 80 -T text/html page.html"
