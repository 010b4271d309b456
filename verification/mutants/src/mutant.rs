//! cargo-mutants' list, and putting its mutants into the source.

use serde::Deserialize;
use std::collections::HashMap;
use std::ops::Range;

/// Lines and columns count from 1, and columns are in characters.
#[derive(Clone, Copy, Deserialize)]
struct Place {
    line: usize,
    column: usize,
}

#[derive(Clone, Copy, Deserialize)]
struct Span {
    start: Place,
    end: Place,
}

#[derive(Deserialize)]
struct Function {
    span: Span,
}

#[derive(Deserialize)]
pub struct Mutant {
    /// After [`parse`], it has no line number, so that it outlasts edits.
    pub name: String,
    pub file: String,
    function: Option<Function>,
    span: Span,
    replacement: String,
}

impl Span {
    fn within(self, source: &str) -> Range<usize> {
        let offset = |Place { line, column }| {
            let start: usize = source.split_inclusive('\n').take(line - 1).map(str::len).sum();
            start + source[start..].chars().take(column - 1).map(char::len_utf8).sum::<usize>()
        };
        offset(self.start)..offset(self.end)
    }
}

/// Reads `cargo mutants --list --json`. Mutants with one description are numbered from the second.
pub fn parse(list: &str) -> serde_json::Result<Vec<Mutant>> {
    let (mut mutants, mut seen) = (serde_json::from_str::<Vec<Mutant>>(list)?, HashMap::new());
    for Mutant { name, file, .. } in &mut mutants {
        let what = name.split_once(": ").map_or(name.as_str(), |(_, what)| what);
        *name = format!("{}: {what}", file.trim_start_matches("core/src/"));
        let count = seen.entry(name.clone()).and_modify(|count| *count += 1).or_insert(1);
        if *count > 1 {
            *name += &format!(" #{count}");
        }
    }
    Ok(mutants)
}

impl Mutant {
    pub fn line(&self) -> usize {
        self.span.start.line
    }

    /// A part of `source` that holds this mutant's place, with the change made.
    pub fn apply(&self, source: &str, part: Range<usize>) -> String {
        let span = self.span.within(source);
        let (before, after) = (&source[part.start..span.start], &source[span.end..part.end]);
        format!("{before} {} {after}", self.replacement)
    }

    /// Its function's body, braces included, if that can choose among bodies at run time. This
    /// relies on rustfmt, which ends a signature's last line with the brace.
    pub fn body(&self, source: &str) -> Option<Range<usize>> {
        let function = self.function.as_ref()?.span.within(source);
        let brace = function.start + source[function.clone()].find("{\n")?;
        let signature = &source[function.start..brace];
        let fixed = signature.contains("const fn ") || signature.contains("-> impl ");
        (!fixed && brace < self.span.within(source).start).then_some(brace..function.end)
    }
}

/// Starts each function with a changed copy of its body for each of its mutants, which runs if
/// `crate::mutant()` is that one's number. Also returns which lines belong to which.
pub fn weave(source: &str, mutants: &[(usize, &Mutant)]) -> (String, Vec<(Range<usize>, usize)>) {
    let mut bodies: Vec<_> =
        mutants.iter().filter_map(|(n, mutant)| Some((mutant.body(source)?, *n, mutant))).collect();
    bodies.sort_by_key(|(body, ..)| body.start);
    let (mut woven, mut owners, mut copied) = (String::new(), Vec::new(), 0);
    for group in bodies.chunk_by(|a, b| a.0 == b.0) {
        let inside = group[0].0.start + 1;
        woven += &source[std::mem::replace(&mut copied, inside)..inside];
        woven += " match crate::mutant() {\n";
        for (body, number, mutant) in group {
            let first = woven.lines().count() + 1;
            woven += &format!("{number} => return {},\n", mutant.apply(source, body.clone()));
            owners.push((first..woven.lines().count() + 1, *number));
        }
        woven += "_ => {} }";
    }
    (woven + &source[copied..], owners)
}

#[cfg(test)]
mod tests {
    use super::*;

    const SOURCE: &str = "const N: u8 = 1 + 1;\nfn f(é: u8) -> u8 {\n    é + 1 + N\n}\n";

    fn mutants() -> Vec<Mutant> {
        let span = |a, b, c, d| serde_json::json!({"start": {"line": a, "column": b}, "end": {"line": c, "column": d}});
        let minus = |line, column, function: Option<_>| {
            serde_json::json!({
                "name": format!("core/src/f.rs:{line}:{column}: replace + with -"),
                "file": "core/src/f.rs", "replacement": "-",
                "span": span(line, column, line, column + 1), "function": function,
            })
        };
        let f = || Some(serde_json::json!({"span": span(2, 1, 4, 2)}));
        let list = serde_json::json!([minus(1, 17, None), minus(3, 7, f()), minus(3, 11, f())]);
        parse(&list.to_string()).unwrap()
    }

    #[test]
    fn names_have_no_lines_and_are_distinct() {
        let names: Vec<_> = mutants().into_iter().map(|mutant| mutant.name).collect();
        assert_eq!(names[..2], ["f.rs: replace + with -", "f.rs: replace + with - #2"]);
    }

    #[test]
    fn each_mutant_in_a_function_gets_its_own_body() {
        let mutants = mutants();
        let (woven, owners) = weave(SOURCE, &mutants.iter().enumerate().collect::<Vec<_>>());
        assert_eq!(
            woven.split_whitespace().collect::<Vec<_>>().join(" "),
            "const N: u8 = 1 + 1; fn f(é: u8) -> u8 { match crate::mutant() { \
             1 => return { é - 1 + N }, 2 => return { é + 1 - N }, _ => {} } é + 1 + N }"
        );
        assert_eq!(owners, [(3..6, 1), (6..9, 2)]);
    }
}
