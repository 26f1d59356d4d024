//! Names a snapshot by all that went into it, but for the commit: those with one key differ only in the project's code.

use anyhow::Result;
use globset::{GlobBuilder, GlobSet};
use shared_schema::hosted::Seed;

use crate::environment::{Instance, Source};
use crate::files::tally;
use crate::text::digest;

/// With one of these changed, a dependency may have to go, which running set-up again would not see to.
const MANIFESTS: [&str; 30] = [
    "Cargo.toml",
    "Cargo.lock",
    "rust-toolchain*",
    "package.json",
    "package-lock.json",
    "npm-shrinkwrap.json",
    "pnpm-*.yaml",
    "yarn.lock",
    "bun.lock*",
    ".npmrc",
    ".yarnrc*",
    ".nvmrc",
    "pyproject.toml",
    "setup.py",
    "setup.cfg",
    "*requirements*.txt",
    "requirements/*",
    "uv.lock",
    "poetry.lock",
    "Pipfile*",
    ".python-version",
    "go.mod",
    "go.sum",
    "Gemfile*",
    "*.gemspec",
    "pom.xml",
    "*.gradle",
    "*.gradle.kts",
    "composer.*",
    ".gitattributes",
];

/// `None` where no snapshot may be kept.
pub async fn key(instance: &Instance, seed: &Seed) -> Result<Option<String>> {
    let recipe = &instance.recipe;
    let spec = &recipe.spec;
    let settings = &spec.settings;
    let (Some(source), Some(shipment)) = (&recipe.source, &recipe.shipment) else { return Ok(None) };
    let (sandbox, manifests) = tokio::join!(instance.fingerprint(), manifests(source));
    let Some(sandbox) = sandbox else { return Ok(None) };
    let programs = [std::env::current_exe()?, spec.server.path.clone()];
    let lent = settings.copy.iter().map(|path| spec.checkout.join(path)).chain(settings.mount.clone());
    let files: Vec<u64> = programs.into_iter().chain(lent).map(|path| tally(&path).stamp).collect();
    let parts = serde_json::json!({
        "checkout": spec.checkout.to_string_lossy(),
        "scope": recipe.scope,
        "sandbox": [format!("{:?} {:?} {:?}", settings.sandbox, settings.workdir, instance.saving()), sandbox],
        "setup": recipe.setup.as_ref().map(|setup| (&setup.command, setup.is_guess)),
        "reaches_registries": spec.reaches_registries(),
        "manifests": manifests?,
        "variables": spec.variables,
        "files": files,
        "contents": shipment.contents.fingerprint(),
        "repository": [settings.history(), seed.given, seed.excludes, seed.name, seed.email],
    });
    Ok(Some(digest(parts.to_string(), 24)))
}

/// The id and the path of each, in any folder.
async fn manifests(Source { repo, base }: &Source) -> Result<Vec<String>> {
    // Git would try each pattern on each path, which takes a second in a large tree.
    let mut patterns = GlobSet::builder();
    for name in MANIFESTS {
        patterns.add(GlobBuilder::new(&format!("**/{name}")).literal_separator(true).build()?);
    }
    let patterns = patterns.build()?;
    let found = repo.entries(base.as_str()).await?.into_iter().filter(|entry| patterns.is_match(&entry.path));
    Ok(found.map(|entry| format!("{} {}", entry.id, entry.path.display())).collect())
}
