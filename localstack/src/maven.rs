//! Jars that Maven fetches into the user's cache, once.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use crate::cache_dir;
use crate::child::run;

/// The folder with all that `pom` depends on. The pom is given `version` as the property `<name>.version`.
pub fn jars(name: &str, version: &str, pom: &str) -> Result<PathBuf> {
    let cache = cache_dir()?;
    let jars = cache.join(format!("{name}-{version}"));
    if jars.exists() {
        return Ok(jars);
    }
    fs::create_dir_all(&cache).with_context(|| format!("cannot create {}; set XDG_CACHE_HOME", cache.display()))?;
    let lock = File::create(cache.join(format!("{name}.lock")))?;
    lock.lock()?;
    if !jars.exists() {
        tracing::info!("fetching {name} {version} into {}, once", jars.display());
        let work = tempfile::tempdir_in(&cache)?;
        fs::write(work.path().join("pom.xml"), pom)?;
        run(Command::new("mvn").current_dir(&work).args([
            "--batch-mode",
            "--quiet",
            "--strict-checksums",
            "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies",
            &format!("-D{name}.version={version}"),
            "-DincludeScope=runtime",
            "-DoutputDirectory=jars",
        ]))?;
        fs::rename(work.path().join("jars"), &jars)?;
    }
    Ok(jars)
}
