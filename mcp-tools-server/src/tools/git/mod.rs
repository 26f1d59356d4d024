//! `git`: status, diff, commit and push through libgit2, kept to the part of the repository under the root.

mod push;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use git2::{Diff, DiffFormat, DiffOptions, ErrorCode, Repository, RepositoryState, Status, StatusOptions};
use shared_schema::plural;
use shared_schema::tools::{GitAction, GitArgs};

use super::{CallContext, Toolbox};
use crate::cap::Report;

/// Larger files are named in a diff, but their text is left out.
const MAX_DIFFED_FILE_BYTES: i64 = 4 << 20;
const MAX_DIFF_BYTES: usize = 16 << 20;

pub fn run(toolbox: &Toolbox, args: &GitArgs, context: &CallContext) -> Result<Report> {
    let arguments_suit_action = match args.action {
        GitAction::Status => args.message.is_none() && args.base.is_none(),
        GitAction::Diff => args.message.is_none(),
        GitAction::Commit => args.base.is_none(),
        GitAction::Push => {
            args.message.is_none() && args.base.is_none() && args.paths.as_ref().is_none_or(Vec::is_empty)
        }
    };
    ensure!(arguments_suit_action, "`message` goes with commit, `base` with diff, and `paths` with anything but push.");
    let repo = open(toolbox.folders.root())?;
    let scope = scope(toolbox, &repo, args)?;
    let text = match args.action {
        GitAction::Status => status(&repo, &scope),
        GitAction::Diff => diff(&repo, &scope, args.base.as_deref()),
        GitAction::Commit => commit(&repo, &scope, args.message.as_deref().unwrap_or_default()),
        GitAction::Push if toolbox.checkpoints.is_some() => {
            Ok("Nothing more to do: the host collects your commits and publishes them when the task is done.".into())
        }
        GitAction::Push => push::push(&repo, &toolbox.processes, &context.cancelled),
    };
    Ok(Report::text(text.map_err(|error| match error.downcast_ref::<git2::Error>() {
        Some(cause) if error.chain().count() == 1 => explain(cause),
        _ => error,
    })?))
}

fn open(root: &Path) -> Result<Repository> {
    let repo = Repository::discover(root).map_err(|error| match error.code() {
        ErrorCode::NotFound => {
            anyhow!("{} is not in a git repository. Start one with run_shell: `git init`.", root.display())
        }
        _ => explain(&error),
    })?;
    ensure!(!repo.is_bare(), "This is a bare repository, which has no files. Give the server a checkout as its root.");
    let is_sparse = repo.config()?.get_bool("core.sparseCheckout").unwrap_or(false);
    ensure!(
        !is_sparse,
        "This is a sparse checkout, in which libgit2 takes absent files as deleted. Use `git` through run_shell."
    );
    Ok(repo)
}

fn explain(error: &git2::Error) -> anyhow::Error {
    let message = error.message();
    let cause = match () {
        () if error.code() == ErrorCode::Owner => "it belongs to another user, and is not listed in `safe.directory`",
        () if error.code() == ErrorCode::Locked => "another git process holds its lock",
        () if message.contains("refstorage") => "it keeps its references as reftable",
        () if message.contains("sha256") || message.contains("objectformat") => "it uses SHA-256 object names",
        () if message.contains("partialclone") || message.contains("object not found") => {
            "it lacks objects, as a partial clone does"
        }
        () if message.contains("mandatory extension") => "it has a split or sparse index",
        () => return anyhow!("git failed: {message}. Try `git` through run_shell."),
    };
    anyhow!("libgit2 cannot work in this repository: {cause} ({message}). Use `git` through run_shell.")
}

/// The paths to act on, relative to the repository. An empty list means the whole repository.
fn scope(toolbox: &Toolbox, repo: &Repository, args: &GitArgs) -> Result<Vec<PathBuf>> {
    let top = repo.workdir().context("The repository has no working tree.")?.canonicalize()?;
    let mut scope = Vec::new();
    let paths = args.paths.as_deref().unwrap_or_default();
    for path in paths.iter().map(String::as_str).chain(paths.is_empty().then_some(".")) {
        let mut real = toolbox.folders.resolve(path).map(|place| place.absolute());
        // Git tracks a link itself, not what it leads to.
        if toolbox.folders.root().join(path).is_symlink()
            && let Some((folder, name)) = folder_and_name(path)
        {
            real = toolbox.folders.resolve(folder).map(|place| place.absolute().join(name));
        }
        let real = real?;
        let inside = real.strip_prefix(&top).map_err(|_| anyhow!("`{path}` is not in the repository."))?;
        if inside.as_os_str().is_empty() {
            return Ok(Vec::new());
        }
        let is_in = |revision: &str| repo.revparse_single(&format!("{revision}:{}", inside.display())).is_ok();
        let is_known = real.symlink_metadata().is_ok()
            || is_in("HEAD")
            || args.base.as_deref().is_some_and(is_in)
            || repo.index()?.get_path(inside, 0).is_some();
        ensure!(is_known, "`{path}` names no file. `paths` takes files and folders, not globs. Nothing was done.");
        scope.push(inside.to_owned());
    }
    Ok(scope)
}

fn folder_and_name(path: &str) -> Option<(&str, &std::ffi::OsStr)> {
    Some((Path::new(path).parent()?.to_str()?, Path::new(path).file_name()?))
}

fn head_commit(repo: &Repository) -> Result<Option<git2::Commit<'_>>> {
    match repo.head() {
        Err(error) if error.code() == ErrorCode::UnbornBranch => Ok(None),
        head => Ok(Some(head?.peel_to_commit()?)),
    }
}

/// The name of the branch that is checked out, even if it has no commit yet.
fn branch(repo: &Repository) -> Result<Option<String>> {
    let head = repo.find_reference("HEAD")?;
    Ok(head.symbolic_target()?.map(|name| name.trim_start_matches("refs/heads/").to_owned()))
}

fn changes<'a>(repo: &'a Repository, scope: &[PathBuf]) -> Result<git2::Statuses<'a>> {
    let mut options = StatusOptions::new();
    options.include_untracked(true).recurse_untracked_dirs(true).disable_pathspec_match(true);
    for path in scope {
        options.pathspec(path);
    }
    Ok(repo.statuses(Some(&mut options))?)
}

fn status(repo: &Repository, scope: &[PathBuf]) -> Result<String> {
    let mut lines = vec![branch(repo)?.map_or("Detached HEAD".into(), |name| format!("On branch {name}"))];
    for entry in &changes(repo, scope)? {
        let status = entry.status();
        let letter = |flags: [(Status, char); 4]| {
            flags.iter().find(|(flag, _)| status.contains(*flag)).map_or(' ', |found| found.1)
        };
        let staged = letter([
            (Status::INDEX_NEW, 'A'),
            (Status::INDEX_MODIFIED, 'M'),
            (Status::INDEX_DELETED, 'D'),
            (Status::INDEX_TYPECHANGE, 'T'),
        ]);
        let unstaged = letter([
            (Status::WT_NEW, '?'),
            (Status::WT_MODIFIED, 'M'),
            (Status::WT_DELETED, 'D'),
            (Status::WT_TYPECHANGE, 'T'),
        ]);
        let code = match status {
            Status::WT_NEW => "??".into(),
            _ if status.is_conflicted() => "UU".into(),
            _ => format!("{staged}{unstaged}"),
        };
        lines.push(format!("{code} {}", String::from_utf8_lossy(entry.path_bytes())));
    }
    if lines.len() == 1 {
        lines.push("No changes.".into());
    }
    if repo.state() != RepositoryState::Clean {
        lines.insert(1, format!("A {:?} is in progress.", repo.state()));
    }
    Ok(lines.join("\n"))
}

fn diff(repo: &Repository, scope: &[PathBuf], base: Option<&str>) -> Result<String> {
    let tree = match base {
        Some(name) => Some(repo.revparse_single(name).and_then(|object| object.peel_to_tree()).map_err(|error| {
            anyhow!("`{name}` is not one revision here ({}). Give a branch, a tag or a commit.", error.message())
        })?),
        None => head_commit(repo)?.map(|commit| commit.tree()).transpose()?,
    };
    let mut options = DiffOptions::new();
    options.include_untracked(true).recurse_untracked_dirs(true).show_untracked_content(true);
    options.disable_pathspec_match(true).max_size(MAX_DIFFED_FILE_BYTES);
    for path in scope {
        options.pathspec(path);
    }
    // The index has no one version of a file with a conflict, so libgit2 would show none of its lines.
    let mut diff = if repo.index()?.has_conflicts() {
        repo.diff_tree_to_workdir(tree.as_ref(), Some(&mut options))?
    } else {
        repo.diff_tree_to_workdir_with_index(tree.as_ref(), Some(&mut options))?
    };
    diff.find_similar(Some(git2::DiffFindOptions::new().renames(true).for_untracked(true)))?;
    if diff.deltas().len() == 0 {
        return Ok("No changes.".into());
    }
    let mut patch = Vec::new();
    let printed = diff.print(DiffFormat::Patch, |_, _, line| {
        if matches!(line.origin(), '+' | '-' | ' ') {
            patch.push(line.origin() as u8);
        }
        patch.extend(if matches!(line.origin(), 'F' | 'B') { unescape(line.content()) } else { line.content().into() });
        patch.len() <= MAX_DIFF_BYTES
    });
    ensure!(
        patch.len() <= MAX_DIFF_BYTES,
        "The diff is over 16 MiB. See the files with status, and name some in `paths`."
    );
    printed?;
    Ok(format!("{}\n{}", totals(&diff)?, String::from_utf8_lossy(&patch).trim_end_matches('\n')))
}

/// libgit2 writes each byte of a name such as `새` as an octal escape, which no other tool takes as a path.
fn unescape(header: &[u8]) -> Vec<u8> {
    let mut plain = Vec::new();
    let mut rest = header;
    loop {
        rest = match rest {
            [b'\\', a @ b'2'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', rest @ ..] => {
                plain.push((a - b'0') << 6 | (b - b'0') << 3 | (c - b'0'));
                rest
            }
            [b'\\', escaped, rest @ ..] => {
                plain.extend([b'\\', *escaped]);
                rest
            }
            [byte, rest @ ..] => {
                plain.push(*byte);
                rest
            }
            [] => return plain,
        };
    }
}

fn totals(diff: &Diff) -> Result<String> {
    let stats = diff.stats()?;
    Ok(format!("{} changed, +{} -{}", plural(stats.files_changed(), "file"), stats.insertions(), stats.deletions()))
}

fn commit(repo: &Repository, scope: &[PathBuf], message: &str) -> Result<String> {
    ensure!(!message.trim().is_empty(), "commit needs a `message`.");
    ensure!(
        repo.state() == RepositoryState::Clean,
        "A {:?} is in progress. Finish it with `git` through run_shell.",
        repo.state()
    );
    let author = git2::Signature::now(&identity(repo, "NAME", "user.name")?, &identity(repo, "EMAIL", "user.email")?)?;
    let parent = head_commit(repo)?;
    let old_tree = parent.as_ref().map(git2::Commit::tree).transpose()?;

    // The commit is built apart from the index, so that what is staged outside `paths` stays staged and uncommitted.
    let mut index = repo.index()?;
    let mut committed = git2::Index::new()?;
    if let Some(tree) = &old_tree {
        committed.read_tree(tree)?;
    }
    for entry in &changes(repo, scope)? {
        let path = Path::new(<std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(entry.path_bytes()));
        ensure!(
            !entry.status().is_conflicted(),
            "`{}` has a conflict. Resolve it and `git add` it first.",
            path.display()
        );
        ensure!(
            !entry.path_bytes().ends_with(b"/"),
            "`{}` is a repository of its own. Remove its .git, or leave it out with `paths`.",
            path.display()
        );
        let filter = repo.get_attr(path, "filter", git2::AttrCheckFlags::default())?;
        if let git2::AttrValue::String(filter) = git2::AttrValue::from_string(filter) {
            bail!(
                "`{}` needs git's `{filter}` filter, which libgit2 does not run. Commit with `git` through run_shell.",
                path.display()
            );
        }
        if entry.status().is_wt_deleted() {
            index.remove_path(path)?;
        } else if entry.status().intersects(Status::WT_NEW | Status::WT_MODIFIED | Status::WT_TYPECHANGE) {
            index.add_path(path)?;
        }
        match index.get_path(path, 0) {
            Some(staged) => committed.add(&staged)?,
            None => committed.remove_path(path)?,
        }
    }
    let tree = repo.find_tree(committed.write_tree_to(repo)?)?;
    let diff = repo.diff_tree_to_tree(old_tree.as_ref(), Some(&tree), None)?;
    ensure!(diff.deltas().len() > 0, "There is nothing to commit: no file differs from HEAD, ignored files aside.");
    index.write()?;
    let message = git2::message_prettify(message, None)?;
    let id = repo.commit(Some("HEAD"), &author, &author, &message, &tree, &parent.iter().collect::<Vec<_>>())?;
    let place = branch(repo)?.unwrap_or("a detached HEAD".into());
    Ok(format!("Committed {id:.8} on {place}: {}{}", totals(&diff)?, left_undone(repo)?))
}

/// What `git commit` would also have done here, and libgit2 does not.
fn left_undone(repo: &Repository) -> Result<&'static str> {
    let has_hooks = first_hook(repo, &["pre-commit", "prepare-commit-msg", "commit-msg"])?.is_some();
    Ok(if has_hooks || repo.config()?.get_bool("commit.gpgSign").unwrap_or(false) {
        "\n[This tool runs no hooks and signs nothing. For that, use run_shell: `git commit --amend --no-edit`.]"
    } else {
        ""
    })
}

fn first_hook<'a>(repo: &Repository, names: &[&'a str]) -> Result<Option<&'a str>> {
    let hooks = repo.config()?.get_path("core.hooksPath").unwrap_or_else(|_| repo.commondir().join("hooks"));
    let hooks = repo.workdir().unwrap_or(repo.path()).join(hooks);
    Ok(names.iter().copied().find(|name| hooks.join(name).exists()))
}

fn identity(repo: &Repository, part: &str, key: &str) -> Result<String> {
    let found = std::env::var(format!("GIT_AUTHOR_{part}")).ok().or(repo.config()?.get_string(key).ok());
    found
        .with_context(|| format!("Git does not know who is committing. Set it with run_shell: `git config {key} ...`."))
}
