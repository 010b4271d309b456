# Adapts wasm2c's output to CBMC, without changing what it does.

# shim.c has its own loads and stores.
/^DEFINE_(LOAD|STORE)\(/ { next }

# CBMC takes each backward goto for a loop of its own, and unwinds them in every combination. So
# each wasm loop, which is a label with an indented body, is given a single one, at its end.
/[^ ]/ {
  indent = match($0, /[^ ]/)
  for (; depth > 0 && indent <= indents[depth]; depth--)
    print "if (0) { again_" labels[depth] ": goto " labels[depth] "; }"
  gsub(/goto var_L/, "goto again_var_L")
}
/^ *var_L[0-9]+: *$/ {
  indents[++depth] = indent
  labels[depth] = substr($1, 1, length($1) - 1)
}
{ print }
