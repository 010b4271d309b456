# Turns a header from cbindgen into man pages in `folder`: one for each function, and one named after
# the header for its rules, constants and types. `package` is its pkg-config name.

function escaped(text) {
  gsub(/\\/, "\\e", text)
  gsub(/-/, "\\-", text)
  return "\\&" text
}

function prose(text) {
  if (text == "") return ".PP"
  text = escaped(text)
  while (sub(/`/, "\\fB", text)) sub(/`/, "\\fR", text)
  return text
}

function begin_page(name, summary) {
  return ".TH " name " 3 \"\" \"nfsrdma " version "\"\n.ad l\n.nh\n.SH NAME\n" name " \\- " summary \
    "\n.SH SYNOPSIS\n.nf\n#include <" header ".h>\n"
}

function linking() {
  return ".fi\n.PP\nCompile and link with\n.BR \"pkg\\-config \\-\\-cflags \\-\\-libs " package "\" .\n"
}

function write_function(    name, summary, file, others, rest) {
  match(code, /nfsrdma_[a-z0-9_]+\(/)
  name = substr(code, RSTART, RLENGTH - 1)
  summary = sentence
  sub(/[.:] .*/, "", summary)
  gsub(/`/, "", summary)
  for (rest = sentence; match(rest, /`nfsrdma_[a-z0-9_]+`/); rest = substr(rest, RSTART + RLENGTH))
    if (index(all, substr(rest, RSTART + 1, RLENGTH - 2) "(") && !index(others, substr(rest, RSTART + 1, RLENGTH - 2) " "))
      others = others ".BR " substr(rest, RSTART + 1, RLENGTH - 2) " (3),\n"
  file = folder "/" name ".3"
  printf "%s.PP\n%s%s.SH DESCRIPTION\n%s.SH SEE ALSO\n%s.BR %s (3)\n", begin_page(name, escaped(summary)), code,
    linking(), comment, others, header >file
  close(file)
  functions = functions ".BR " name " (3)\n.br\n"
}

function end_item() {
  if (code ~ /^[^{]*nfsrdma_[a-z0-9_]+\(/ && code !~ /^\\&(typedef|#)/) write_function()
  else if (code != "") types = types ".PP\n" comment ".RS\n.nf\n" code ".fi\n.RE\n"
  code = comment = sentence = ""
}

BEGIN {
  header = ARGV[1]
  gsub(/.*\/|\.h$/, "", header)
  while ((getline line <ARGV[1]) > 0) all = all line "\n"
}

# The rules come before the include guard.
!in_body {
  in_body = /^#ifndef/
  if (sub(/^( \*|\/\/)( |$)/, "") && !/cbindgen|SPDX/) rules = rules escaped($0) "\n"
  next
}
/^#(if|else|endif|include)|^#define [A-Z_]+_H$|^extern "C"|^}( +\/\/.*)?$|^\/\*\*$|^ *\/\*\*$|^ *\*\/$/ { next }
/^$/ && depth == 0 { end_item(); next }
code == "" && sub(/^( \*|\/\/)( |$)/, "") {
  comment = comment prose($0) "\n"
  sentence = sentence $0 " "
  next
}
{
  depth += gsub(/\{/, "{") - gsub(/\}/, "}")
  sub(/^   \* ?/, "  // ")
  code = code escaped($0) "\n"
}

END {
  end_item()
  printf "%s%s.SH DESCRIPTION\n.nf\n%s.fi\n.SH CONSTANTS AND TYPES\n%s.SH FUNCTIONS\n%s",
    begin_page(header, "rules, constants and types of " package), linking(), rules, types,
    functions >(folder "/" header ".3")
}
