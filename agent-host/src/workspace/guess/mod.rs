//! The usual set-up command for the manifests that a commit holds.

use crate::repo::Repo;
use crate::sandbox::VENV_VARIABLE;
use crate::text::quote;

const TEST_NAMES: [&str; 3] = ["test", "tests", "testing"];
const DEVELOPMENT_NAMES: [&str; 2] = ["dev", "develop"];
const REQUIREMENT_FILES: [&str; 8] = [
    "requirements.txt",
    "requirements-dev.txt",
    "requirements_dev.txt",
    "dev-requirements.txt",
    "requirements-test.txt",
    "requirements_test.txt",
    "requirements-tests.txt",
    "test-requirements.txt",
];
/// The first file that exists in each group decides its command.
const INSTALLERS: [&[(&str, &str)]; 5] = [
    &[("Cargo.toml", "cargo fetch")],
    &[
        ("pnpm-lock.yaml", "$(command -v pnpm || echo npx --yes pnpm) install --frozen-lockfile"),
        ("yarn.lock", "$(command -v yarn || echo npx --yes yarn) install --frozen-lockfile"),
        ("package-lock.json", "(npm ci --no-audit --no-fund || npm install --no-audit --no-fund)"),
        ("package.json", "npm install --no-audit --no-fund --no-package-lock"),
    ],
    &[("go.mod", "go mod download")],
    &[("Gemfile", "bundle config set --local path \"$HOME/.gems\" && bundle install")],
    &[("pom.xml", "mvn --batch-mode --quiet dependency:go-offline")],
];

/// Looks in `scope`, then in each folder above it. The command runs from the repository's top.
pub async fn setup_command(repo: &Repo, commit: &str, scope: &str) -> Option<String> {
    for folder in std::path::Path::new(scope).ancestors().filter_map(|folder| folder.to_str()) {
        let names = repo.list(commit, folder).await;
        let has = |name: &str| names.iter().any(|found| found == name);
        let installers = INSTALLERS.iter().filter_map(|group| group.iter().find(|(file, _)| has(file)));
        let mut commands: Vec<String> = installers.map(|(_, command)| (*command).into()).collect();
        let manifest = if has("pyproject.toml") {
            repo.file(commit, format!("{folder}/pyproject.toml").trim_start_matches('/')).await
        } else {
            None
        };
        commands.extend(python(has, manifest.as_deref()));
        let command = match &commands[..] {
            [] => continue,
            [only] => only.clone(),
            // One ecosystem's failure should not cost the others their dependencies.
            several => format!(
                "failed=0; {}; exit $failed",
                several.iter().map(|command| format!("({command}) || failed=1")).collect::<Vec<_>>().join("; ")
            ),
        };
        return Some(if folder.is_empty() {
            command
        } else {
            format!("cd {} || exit 1; {command}", quote(&format!("./{folder}")))
        });
    }
    None
}

fn python(has: impl Fn(&str) -> bool, manifest: Option<&str>) -> Option<String> {
    let manifest: toml::Table = manifest.and_then(|text| text.parse().ok()).unwrap_or_default();
    let table = |path: &[&str]| path.iter().try_fold(&manifest, |table, key| table.get(*key)?.as_table());
    let mut wanted: Vec<String> =
        REQUIREMENT_FILES.iter().filter(|file| has(file)).map(|file| format!("-r {file}")).collect();
    let (extras, groups) = (table(&["project", "optional-dependencies"]), table(&["dependency-groups"]));
    let is_defined = |name: &&str| [extras, groups].iter().flatten().any(|table| table.contains_key(*name));
    // Development extras are often heavy, so they stand in only where there are none for tests.
    let names: &[&str] = if TEST_NAMES.iter().any(is_defined) || !DEVELOPMENT_NAMES.iter().any(is_defined) {
        &TEST_NAMES
    } else {
        &DEVELOPMENT_NAMES
    };
    if has("setup.py") || ["project", "build-system"].iter().any(|key| manifest.contains_key(*key)) {
        // Those of a `setup.py` cannot be read, but pip only warns of an extra that does not exist.
        let is_offered = |name: &&str| extras.map_or(has("setup.py"), |extras| extras.contains_key(*name));
        let chosen: Vec<&str> = names.iter().copied().filter(is_offered).collect();
        wanted.push(if chosen.is_empty() { "-e .".into() } else { format!("-e '.[{}]'", chosen.join(",")) });
    }
    let members = names.iter().filter_map(|name| groups?.get(*name)?.as_array()).flatten();
    wanted.extend(members.filter_map(toml::Value::as_str).map(quote));
    (!wanted.is_empty()).then(|| {
        format!(
            "python3 -m venv \"${VENV_VARIABLE}\" && \"${VENV_VARIABLE}/bin/pip\" install pytest {}",
            wanted.join(" ")
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn python_set_up_takes_the_test_dependencies_and_not_the_heavy_ones() {
        let installs = |manifest| {
            python(|_| false, Some(manifest)).map(|command| command.split_once("pytest ").unwrap().1.to_owned())
        };
        assert_eq!(installs("[project.optional-dependencies]\ntests = []\ndev = []").unwrap(), "-e '.[tests]'");
        assert_eq!(installs("[project]\n[dependency-groups]\ndev = ['mock>=5']").unwrap(), "-e . 'mock>=5'");
        assert_eq!(installs("[tool.ruff]"), None);
    }
}
