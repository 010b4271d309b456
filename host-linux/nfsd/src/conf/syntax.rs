//! The lines of nfs.conf.

/// One line, or several that backslashes join.
#[derive(Debug, PartialEq)]
pub enum Line<'a> {
    Nothing,
    /// A section starts. It has no name here if it is broken, or a subsection such as `[nfsd "x"]`.
    Section(Option<&'a str>),
    /// A name and a value, or no value if its quote is never closed.
    Setting(&'a str, Option<&'a str>),
    Other,
}

/// Joins continued lines, and gives each the number of its first. Comments are continued too.
pub fn lines(text: &str) -> impl Iterator<Item = (usize, String)> {
    let mut physical = (1..).zip(text.split_inclusive('\n'));
    std::iter::from_fn(move || {
        let (number, mut part) = physical.next()?;
        let mut line = String::new();
        while let Some(start) = part.strip_suffix("\\\n") {
            line.extend([start, "  "]);
            part = physical.next().map_or("", |(_, next)| next);
        }
        Some((number, line + part))
    })
}

pub fn parse(line: &str) -> Line<'_> {
    let line = line.trim_ascii();
    if line.is_empty() || line.starts_with(['#', ';']) {
        Line::Nothing
    } else if let Some(header) = line.strip_prefix('[') {
        Line::Section(section(header))
    } else if let Some((name, rest)) = line.split_once('=') {
        Line::Setting(name.trim_ascii(), value(rest.trim_ascii()))
    } else {
        Line::Other
    }
}

/// Whatever follows the bracket is ignored, and so is a subsection whose quote is never closed.
fn section(header: &str) -> Option<&str> {
    let mut parts = header.split_once(']')?.0.split('"');
    let name = parts.next()?.trim_ascii();
    (parts.count() < 2).then_some(name)
}

/// Whatever follows a closing quote is ignored. Without quotes, a comment may follow.
fn value(text: &str) -> Option<&str> {
    match text.chars().next() {
        Some(quote @ ('"' | '\'')) => Some(text[1..].split_once(quote)?.0),
        _ => text.split(['#', ';']).next().map(str::trim_ascii),
    }
}
