//! The files that commands take, each with its name in any error.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use wayfold_input::registry::{Entries, Kind, read_csv};
use wayfold_input::{Notes, read_text};
use wayfold_journey::{RuleSet, SpeedZones};

const MAX_NAMES_TOLD: usize = 50;

/// `-` is standard input.
pub fn open(path: &Path) -> Result<Box<dyn Read>> {
    if path == "-" {
        return Ok(Box::new(std::io::stdin()));
    }
    Ok(Box::new(File::open(path).with_context(|| path.display().to_string())?))
}

pub fn text(path: &Path) -> Result<String> {
    read_text(open(path)?).with_context(|| path.display().to_string())
}

pub fn rules(name_or_path: &str) -> Result<RuleSet> {
    if let Some(rules) = RuleSet::built_in(name_or_path) {
        return Ok(rules);
    }
    let names = RuleSet::built_in_names().join(", ");
    let text = text(name_or_path.as_ref())
        .with_context(|| format!("neither a built-in rule set ({names}) nor a readable file"))?;
    RuleSet::parse(&text).with_context(|| format!("bad rule file {name_or_path}"))
}

/// `rules` with these zones in place of its own.
pub fn with_zones(rules: RuleSet, geojson: &str, path: &Path) -> Result<RuleSet> {
    let zones = SpeedZones::parse(geojson, &rules).with_context(|| format!("bad zones in {}", path.display()))?;
    Ok(rules.with_speed_zones(zones.into()))
}

pub fn registry(kind: Kind, path: &Path, rules: &RuleSet) -> Result<(Entries, Notes)> {
    read_csv(kind, &text(path)?, rules).with_context(|| path.display().to_string())
}

/// What would be stored is refused, since a misnamed date or class would rewrite history. Else it is only told of.
pub fn note_unknown<'a>(names: impl IntoIterator<Item = &'a String>, path: &Path, may_ignore: bool) -> Result<()> {
    let names: Vec<_> = names.into_iter().take(MAX_NAMES_TOLD).collect();
    if !names.is_empty() {
        let unknown = format!("{}: these names are unknown: {names:?}", path.display());
        ensure!(may_ignore, "{unknown}; rename them, or add --ignore-unknown if they do not matter");
        eprintln!("wayfold: {unknown}, and were not read");
    }
    Ok(())
}
