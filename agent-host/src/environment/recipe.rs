//! Everything needed to make a run's environment, now or again after a loss. Gathered before any money is spent.

use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use shared_schema::{CommitId, SandboxKind, Settings};

use super::devcontainer::Devcontainer;
use super::{Shipment, guess};
use crate::egress::AllowList;
use crate::registries;
use crate::repo::Repo;
use crate::sandbox::{self, ServerBinary, Spec, Toolchains};

#[derive(Clone)]
pub struct Recipe {
    pub spec: Spec,
    /// `None` under `--in-place`.
    pub source: Option<Source>,
    /// Present together with `source`.
    pub shipment: Option<Arc<Shipment>>,
    pub scope: String,
    pub setup: Option<Setup>,
}

/// The commit that an isolated environment starts from.
#[derive(Clone)]
pub struct Source {
    pub repo: Repo,
    pub base: CommitId,
}

#[derive(Clone)]
pub struct Setup {
    pub command: String,
    /// A guess runs from the repository's top, and its failure is only a warning.
    pub is_guess: bool,
    /// What pip needs to build the project, where the command uses pip.
    pub build_tools: Vec<String>,
}

impl Recipe {
    /// Takes credentials out of `settings`. The run's id is the caller's to fill in.
    pub async fn gather(checkout: &Path, scope: &str, source: Option<Source>, settings: &mut Settings) -> Result<Self> {
        let variables = super::variables::take_variables(settings)?;
        for path in &mut settings.copy {
            *path = inside_checkout(checkout, path)?;
        }
        if let Some(Source { repo, base }) = &source {
            for (file, text) in crate::leaks::copied_settings(checkout, &settings.copy) {
                ensure!(
                    crate::secrets::may_lend_text(&text, settings.preset().key_variable),
                    "--copy would hand the model's commands one of the host's own credentials, which is in {file}. Use a separate one there"
                );
            }
            crate::leaks::register_lent(repo, base, &variables, &settings.copy).await;
        }
        // Commands are stored as they are, and go into the trace bundle and the pull request.
        let holds_secret = [&settings.setup, &settings.verify]
            .into_iter()
            .flatten()
            .chain(&settings.service)
            .any(|command| crate::secrets::redact(command) != *command);
        ensure!(
            !holds_secret,
            "a set-up, service or verify command holds a credential. Pass that with --env, and name the variable in the command"
        );

        let allowed = (!settings.allow_net.is_empty() && !settings.network)
            .then(|| AllowList::parse(&settings.allow_net, &registries::urls()));
        let is_local = settings.sandbox == SandboxKind::Local;
        let toolchains =
            if is_local { Toolchains::find(checkout, &checkout.join(scope)).await } else { Toolchains::default() };
        let mut setup =
            settings.setup.clone().map(|command| Setup { command, is_guess: false, build_tools: Vec::new() });
        let mut image = settings.image.clone();
        let mut shipment = None;
        if let Some(source @ Source { repo, base }) = &source {
            let needs_image = settings.sandbox == SandboxKind::Container && image.is_none();
            let (surveyed, devcontainer) =
                tokio::join!(Shipment::survey(source, settings), Devcontainer::read(repo, base));
            shipment = Some(Arc::new(surveyed?));
            let devcontainer = if setup.is_none() || needs_image { devcontainer? } else { Devcontainer::default() };
            if needs_image {
                image = devcontainer.image;
            }
            if setup.is_none() {
                setup = Setup::guess(repo, base, scope, devcontainer.command).await;
            }
            if let Some(setup) =
                setup.as_mut().filter(|setup| ["pip", "uv "].iter().any(|tool| setup.command.contains(tool)))
            {
                setup.build_tools = guess::build_tools(repo, base, scope).await;
            }
        }
        let spec = Spec {
            run_id: String::new(),
            checkout: checkout.to_owned(),
            server: ServerBinary::find(settings)?,
            settings: Settings { image, ..settings.clone() },
            variables,
            allowed: allowed.transpose()?,
            toolchains,
            is_lean: false,
            max_result_tokens: None,
            tool_cache: None,
        };
        sandbox::choose(&spec)?;
        super::cache::limit_bytes()?;
        Ok(Self {
            spec,
            source,
            shipment,
            scope: scope.into(),
            setup: setup.filter(|setup| !setup.command.trim().is_empty()),
        })
    }
}

impl Setup {
    /// A devcontainer's commands are written for its own image, so elsewhere the manifests stand in if they fail.
    pub(super) async fn guess(
        repo: &Repo,
        commit: &CommitId,
        scope: &str,
        devcontainer: Option<String>,
    ) -> Option<Self> {
        let command = match (devcontainer, guess::setup_command(repo, commit, scope).await) {
            (Some(own), Some(usual)) => format!("({own}) || ({usual})"),
            (own, usual) => own.or(usual)?,
        };
        Some(Self { command, is_guess: true, build_tools: Vec::new() })
    }
}

/// A `--copy` path, given from the current folder or from the checkout's top, as a path from the top.
pub fn inside_checkout(checkout: &Path, given: &Path) -> Result<PathBuf> {
    let from_here = std::path::absolute(given).ok().filter(|path| path.starts_with(checkout) && path.exists());
    let from_top = checkout.join(given);
    let path = if from_top.exists() { from_top } else { from_here.unwrap_or(from_top) };
    path.metadata().with_context(|| format!("cannot use --copy {}", path.display()))?;
    let relative = path
        .strip_prefix(checkout)
        .ok()
        .filter(|relative| relative.components().all(|part| matches!(part, Component::Normal(_))));
    let relative = relative.with_context(|| {
        format!("--copy {} is not inside the checkout. Use --mount for other paths", given.display())
    })?;
    ensure!(
        relative.components().next().is_some_and(|top| ![".git", ".agent"].iter().any(|name| top.as_os_str() == *name)),
        "--copy cannot take {}",
        given.display()
    );
    Ok(relative.components().collect())
}

/// Writes `paths` of `checkout` to the archive `file`, without any repository's own folder.
pub fn archive_copies(checkout: &Path, paths: &[PathBuf], file: &Path) -> Result<()> {
    let mut archive = tar::Builder::new(std::fs::File::create(file)?);
    let mut pending = paths.to_vec();
    while let Some(path) = pending.pop() {
        // A link that the user named is followed; links further down stay links.
        let whole = checkout.join(&path);
        let is_named = paths.contains(&path);
        archive.follow_symlinks(is_named);
        archive.append_path_with_name(&whole, &path).with_context(|| format!("cannot copy {}", whole.display()))?;
        if whole.is_dir() && (is_named || !whole.is_symlink()) {
            let names = std::fs::read_dir(&whole)?.flatten().map(|entry| entry.file_name());
            pending.extend(names.filter(|name| name != ".git").map(|name| path.join(name)));
        }
    }
    Ok(archive.finish()?)
}
