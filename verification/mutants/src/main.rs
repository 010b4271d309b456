//! Tests cargo-mutants' mutants of the core. `run` starts it in a copy of the tree, which it edits.
//!
//! cargo-mutants would build the tests anew for each mutant. Here one build holds nearly all, and
//! an environment variable chooses among them.

mod mutant;
mod suite;

use mutant::Mutant;
use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::process::ExitCode;
use suite::Suite;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const SWITCH: &str = r#"
extern crate std;
fn mutant() -> usize {
    static CHOSEN: std::sync::LazyLock<usize> =
        std::sync::LazyLock::new(|| std::env::var("MUTANT").map_or(!0, |n| n.parse().unwrap()));
    *CHOSEN
}
"#;

/// The core's files as they were, and the mutants that may yet compile, by number.
struct Tree<'a> {
    sources: BTreeMap<&'a str, String>,
    viable: BTreeMap<usize, &'a Mutant>,
}

impl Tree<'_> {
    /// Writes the mutants into the files, and drops those that do not compile.
    fn weave(&mut self) -> Result<()> {
        loop {
            let mut owners = BTreeMap::new();
            for (file, source) in &self.sources {
                let own = self.viable.iter().filter(|(_, mutant)| mutant.file == *file);
                let own: Vec<_> = own.map(|(number, mutant)| (*number, *mutant)).collect();
                let (woven, lines) = mutant::weave(source, &own);
                fs::write(file, woven)?;
                owners.insert(*file, lines);
            }
            let errors = suite::errors()?;
            if errors.is_empty() {
                return Ok(());
            }
            for (file, line) in errors {
                let mut owners = owners.get(file.as_str()).into_iter().flatten();
                let owner = owners.find(|(lines, _)| lines.contains(&line));
                self.viable.remove(&owner.ok_or(format!("{file}:{line} does not compile"))?.1);
            }
        }
    }

    /// Tests every mutant, and returns the survivors. The slow tests are spared those that are known.
    fn test(&mut self, known: impl Fn(&str) -> bool) -> Result<BTreeSet<String>> {
        self.weave()?;
        let (mut suite, mut survivors) = (Suite::new()?, BTreeSet::new());
        let mut judge = |mutant: &Mutant, number| -> Result<()> {
            let name = &mutant.name;
            match suite.killer(number, !known(name))? {
                Some(test) => println!("killed    {name}, by {test}"),
                None => {
                    println!("survived  {name}, at line {}", mutant.line());
                    survivors.insert(name.clone());
                }
            }
            Ok(())
        };
        let is_woven = |mutant: &Mutant| mutant.body(&self.sources[mutant.file.as_str()]).is_some();
        let (woven, apart): (Vec<_>, Vec<_>) =
            self.viable.clone().into_iter().partition(|(_, mutant)| is_woven(mutant));
        woven.into_iter().try_for_each(|(number, mutant)| judge(mutant, Some(number)))?;

        // Constants and the like need a build each.
        self.sources.iter().try_for_each(|(file, source)| fs::write(file, source))?;
        for (number, mutant) in apart {
            let source = &self.sources[mutant.file.as_str()];
            fs::write(&mutant.file, mutant.apply(source, 0..source.len()))?;
            if suite::errors()?.is_empty() {
                Suite::build()?;
                judge(mutant, None)?;
            } else {
                self.viable.remove(&number);
            }
            fs::write(&mutant.file, source)?;
        }
        Ok(survivors)
    }
}

/// An entry that ends in ` #*` covers every mutant with its description.
fn covers(entry: &str, name: &str) -> bool {
    entry == name || entry.strip_suffix(" #*") == name.split(" #").next()
}

fn main() -> Result<ExitCode> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [list, explained, alive, words @ ..] = &arguments[..] else {
        return Err("start this through verification/mutants/run".into());
    };
    let wanted = |name: &str| words.is_empty() || words.iter().any(|word| name.contains(word));
    let mut mutants = mutant::parse(&fs::read_to_string(list)?)?;
    mutants.retain(|mutant| wanted(&mutant.name));
    mutants.sort_by_key(|mutant| !mutant.name.starts_with("qp/"));
    let mut tree = Tree { sources: BTreeMap::new(), viable: mutants.iter().enumerate().collect() };
    for mutant in &mutants {
        tree.sources.insert(&mutant.file, fs::read_to_string(&mutant.file)?);
    }
    fs::write("core/src/lib.rs", fs::read_to_string("core/src/lib.rs")? + SWITCH)?;

    let explained = fs::read_to_string(explained)?;
    let entries = explained.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
    let known = |name: &str| entries.clone().any(|entry| covers(entry, name));
    let survivors = tree.test(known)?;
    fs::write(alive, survivors.iter().map(|name| format!("{name}\n")).collect::<String>())?;
    let mut scores = BTreeMap::<_, [usize; 3]>::new();
    for (number, Mutant { name, .. }) in mutants.iter().enumerate() {
        let fate =
            if tree.viable.contains_key(&number) { survivors.contains(name).into() } else { 2 };
        scores.entry(name.split(['/', ':']).next().unwrap_or_default()).or_default()[fate] += 1;
    }
    for (part, [killed, survived, unviable]) in scores {
        println!("{part}: {killed} killed, {survived} survived, {unviable} do not compile");
    }

    let mut complaints: Vec<_> = (survivors.iter())
        .filter(|name| !known(name))
        .map(|name| format!("NOT EXPLAINED: {name}"))
        .collect();
    let outdated = |entry: &&str| wanted(entry) && !survivors.iter().any(|s| covers(entry, s));
    complaints.extend(entries.filter(outdated).map(|entry| format!("NOT A SURVIVOR: {entry}")));
    complaints.extend(tree.viable.is_empty().then(|| "no mutant was tested".into()));
    complaints.iter().for_each(|complaint| println!("{complaint}"));
    Ok(if complaints.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
