# Reads `rows`, and then the figures in the order in which they were measured. Prints a table, and
# draws the rates in the file `chart`. It exits with 1 if a ratio is outside its bound. With `some`
# set, it leaves out the chart and the rows that have no figures.

NR == FNR { if (!/^#/) row[++rows] = $0; next }
{ value[$1, ++count[$1]] = $2 + 0 }

# The value that has this share of the others below it.
function quantile(name, share,    sorted, n, at, low) {
  if (!count[name]) { print "bench: no figure for " name >"/dev/stderr"; exit 2 }
  for (n = 1; n <= count[name]; n++) {
    for (at = n; at > 1 && sorted[at - 1] > value[name, n]; at--) sorted[at] = sorted[at - 1]
    sorted[at] = value[name, n]
  }
  at = 1 + share * (count[name] - 1); low = int(at)
  return sorted[low] + (at - low) * (sorted[low + 1] - sorted[low])
}

function median(name) { return quantile(name, 0.5) }

# Divides each of our figures by the reference's from the same round.
function divide(ours, reference,    n) {
  if (count[ours] != count[reference]) { print "bench: " ours " and " reference " do not pair up" >"/dev/stderr"; exit 2 }
  for (n = 1; n <= count[ours]; n++) value["ratio", n] = value[ours, n] / value[reference, n]
  count["ratio"] = count[ours]
}

function shown(number, unit) {
  if (unit == "/s") return sprintf("%.0fk/s", number / 1000)
  return sprintf(number < 100 ? "%.1f %s" : "%.0f %s", number, unit)
}

function holds(ratio, bound,    part) {
  split(bound, part, " ")
  return bound == "" || (part[1] == ">=" ? ratio >= part[2] : ratio <= part[2])
}

function max(a, b) { return a > b ? a : b }

function bar(label, name, colour,    width) {
  width = 400 * median(name) / max(median("udp_4096"), median("tcp"))
  y += 26
  printf "<text x='230' y='%d' text-anchor='end'>%s</text>", y, label >chart
  printf "<rect x='240' y='%d' width='%d' height='18' fill='%s'/>", y - 14, width, colour >chart
  printf "<text x='%d' y='%d'>%.1f</text>\n", 246 + width, y, median(name) >chart
}

END {
  print "| Work | Ours | Reference | Ratio | Quartiles |\n|---|--:|--:|--:|--:|"
  for (n = 1; n <= rows; n++) {
    split(row[n], field, / *\| */)
    if (some && !(count[field[2]] && count[field[3]])) continue
    divide(field[2], field[3]); ratio = median("ratio")
    printf "| %s | %s | %s | %.2f | %.2f to %.2f |\n", field[1], shown(median(field[2]), field[4]),
      shown(median(field[3]), field[4]), ratio, quantile("ratio", 0.25), quantile("ratio", 0.75)
    if (!holds(ratio, field[5])) missed = missed "bench: not " field[5] ": " field[1] "\n"
  }
  if (some) exit
  print "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 700 250' font-family='sans-serif' font-size='14'>" >chart
  print "<rect width='700' height='250' fill='white'/>" >chart
  print "<text x='240' y='22' font-weight='bold'>Gb/s between two processes on loopback, MTU 4096</text>" >chart
  y = 24; us = "#1f6fb2"; others = "#999"
  bar("Raw UDP with GSO and GRO", "udp_4096", others)
  bar("One TCP stream", "tcp", others)
  bar("RPC, 1 MiB Write chunks", "rpc_write_chunk", us)
  bar("RPC, 1 MiB Read chunks", "rpc_read_chunk", us)
  bar("64 KiB WRITE", "write_4096", us)
  bar("64 KiB READ", "read_4096", us)
  bar("64 KiB WRITE, 1% loss each way", "write_lossy", us)
  bar("64 KiB put, UCX over TCP", "ucx_put", others)
  print "</svg>" >chart
  printf "%s", missed >"/dev/stderr"
  exit missed != ""
}
