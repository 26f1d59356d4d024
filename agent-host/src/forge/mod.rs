//! The forge: reads issues and feedback, pushes a run's branch from the host, and opens its pull request.

mod api;
mod app;
mod feedback;
mod issue;
mod link;
mod markdown;
mod marker;
mod message;
mod push;
mod remote;
mod repository;
mod template;
mod trigger;
mod visible;
mod visit;

use anyhow::{Context, Result, ensure};
use shared_schema::event::{Delivery, Kind, Outcome, RunResult, Verified};
use shared_schema::{CommitId, Publish, RunState, plural};

pub use feedback::{Request, Review};
pub use issue::Issue;
pub use link::Link;
pub use message::{UNFINISHED_MARK, commit_message};
pub use trigger::Trigger;

use self::push::Pusher;
use self::repository::{Forge, Login, PullRequest, Role};
use crate::events::Emit;
use crate::leaks;
use crate::repo::{Git, Place, Repo};
use crate::secrets::{Secret, redact};

pub struct Publisher {
    repo: Repo,
    remote: Option<NamedRemote>,
    /// `None` for a push with the user's own login.
    forge: Option<Forge>,
    /// Where the pull request goes, if the branch goes to a fork of it.
    upstream: Option<Forge>,
    opens_pull_request: bool,
}

/// One of the user's git remotes.
struct NamedRemote {
    name: String,
    url: String,
}

/// The checkout at `folder` if it is of the link's repository, and else a clone.
pub async fn place_of(link: &Link, folder: &str) -> Result<Place> {
    let here = Place::find(folder, true).await?;
    if let Ok(repo) = here.repo()
        && link.is_about(&repo).await
    {
        return Ok(here);
    }
    let forge = Forge::for_reading(&link.repository).await?;
    let url = &forge.push_url;
    let cloning = async |token: &Secret| {
        let log_in = |git| if token.expose().is_empty() { git } else { push::logged_in(git, url, token) };
        Place::of_clone(url, log_in).await
    };
    forge.with_token(cloning).await
}

impl Publisher {
    /// `None` if nothing is to be published. Fails now on whatever would fail at the end.
    pub async fn prepare(repo: Repo, asked: Option<Publish>) -> Result<Option<Self>> {
        let login = if asked == Some(Publish::None) { None } else { Login::from_env(asked == Some(Publish::Pr))? };
        let mode = asked.unwrap_or(if login.is_some() { Publish::Pr } else { Publish::None });
        if mode == Publish::None {
            return Ok(None);
        }
        ensure!(
            login.is_some() || mode == Publish::Push,
            "a pull request needs AGENT_HOST_GITHUB_TOKEN, or AGENT_HOST_GITHUB_APP_ID with AGENT_HOST_GITHUB_APP_KEY"
        );
        let Remotes { push: remote, upstream } = Remotes::find(&repo).await?;
        let url = remote.as_ref().map(|remote| remote.url.as_str());
        let role = if upstream.is_some() { Role::Fork } else { Role::Sole };
        let forge = match login {
            // A push to some other server is still possible with the user's own login.
            Some(login) if mode == Publish::Push => Forge::find(login, url, role).await.ok(),
            Some(login) => Some(Forge::find(login, url, role).await?),
            None => None,
        };
        let upstream = match upstream.filter(|_| mode == Publish::Pr) {
            Some(upstream) => Some(Forge::find(Login::required()?, Some(&upstream.url), Role::Upstream).await?),
            None => None,
        };
        ensure!(
            forge.is_some() || remote.is_some(),
            "the repository has no remote to push to. Add one, or pass --publish none"
        );
        if let (None, Some(NamedRemote { name, .. })) = (&forge, &remote) {
            let listing = Git::with_user_login(&repo.root, &["ls-remote", "--", name, "HEAD"]).text().await;
            listing.with_context(|| {
                format!("cannot reach the remote {name}. Check that `git fetch` works, or pass --publish none")
            })?;
        }
        Ok(Some(Self { repo, remote, forge, upstream, opens_pull_request: mode == Publish::Pr }))
    }

    /// A warning if publishing would also carry the user's own unpushed commits.
    pub async fn unpublished_base(&self, base: &CommitId) -> Option<String> {
        let name = &self.remote.as_ref()?.name;
        // A fork shares the commits of the repository that it was made from.
        let remotes = if self.upstream.is_some() { "--remotes".into() } else { format!("--remotes={name}") };
        let count = self.repo.git(&["rev-list", "--count", base.as_str(), "--not", &remotes]).text().await.ok()?;
        (count != "0").then(|| {
            format!(
                "The base has {} that {name} is not known to have. Publishing the branch publishes them too.",
                plural(count, "commit")
            )
        })
    }

    /// Returns the pull request's address.
    pub async fn publish(
        &self,
        state: &RunState,
        delivery: &Delivery,
        result: &RunResult,
        events: &dyn Emit,
    ) -> Result<Option<String>> {
        self.refuse_secrets(state, delivery).await?;
        if let Some(pull) = &state.pull_request {
            feedback::push_and_answer(&self.repo, pull, state, delivery, result).await?;
            if result.outcome == Outcome::Done {
                events.emit(Kind::FeedbackAnswered);
            }
            return Ok(Some(pull.url.clone()));
        }
        let base = &state.start.base_commit.clone().unwrap_or_default();
        let Some(forge) = &self.forge else {
            let url = self.remote.as_ref().map(|remote| remote.url.as_str()).unwrap_or_default();
            return Pusher { repo: &self.repo, url, token: None }.push(delivery, base).await.map(|()| None);
        };
        let pushing = async |token: &Secret| forge.pusher(&self.repo, token).push(delivery, base).await;
        let target = self.upstream.as_ref().unwrap_or(forge);
        let proposing = async |token: &Secret| {
            let branch = self.base_branch(state, target, token, events).await?;
            let notices = [self.unpublished_base(base).await, self.repo.skipped_hooks(base).await];
            let notices: Vec<String> = notices.into_iter().flatten().collect();
            let template = template::find(&self.repo, base).await;
            let body = redact(&message::pull_request_body(state, result, &notices, &template));
            // A guessed check that fails leaves the outcome `done`.
            let has_failed = state.check.as_ref().is_some_and(|check| check.verified() == Verified::Failed);
            let is_draft = result.outcome != Outcome::Done || has_failed || !state.withheld.is_empty();
            let mark = if is_draft && !delivery.title.starts_with(UNFINISHED_MARK) { UNFINISHED_MARK } else { "" };
            let title = redact(&format!("{mark}{}", delivery.title));
            let fork_owner = self.upstream.as_ref().map(|_| forge.owner());
            let pull =
                PullRequest { head: &delivery.branch, fork_owner, base: &branch, title: &title, body: &body, is_draft };
            target
                .propose(&pull, token, events)
                .await
                .map(Some)
                .context("the branch is pushed, but has no pull request")
        };
        match &self.upstream {
            _ if !self.opens_pull_request => forge.with_token(pushing).await.map(|()| None),
            Some(upstream) => {
                forge.with_token(pushing).await?;
                upstream.with_token(proposing).await
            }
            None => {
                let both = async |token: &Secret| {
                    pushing(token).await?;
                    proposing(token).await
                };
                forge.with_token(both).await
            }
        }
    }

    async fn refuse_secrets(&self, state: &RunState, delivery: &Delivery) -> Result<()> {
        let found = leaks::find(&self.repo, &delivery.commit, &Vec::from_iter(&state.start.base_commit)).await?;
        ensure!(
            found.is_empty(),
            "nothing was pushed, because {}. The branch {} is kept. To mend it: agent-host resume {} --message 'Remove the secret.'",
            leaks::describe(&found),
            delivery.branch,
            state.start.id
        );
        Ok(())
    }

    async fn base_branch(&self, state: &RunState, forge: &Forge, token: &Secret, events: &dyn Emit) -> Result<String> {
        let Some(branch) = &state.start.base_branch else { return forge.default_branch(token).await };
        let pusher = forge.pusher(&self.repo, token);
        let listing = pusher.git(&["ls-remote", "--", &forge.push_url, &format!("refs/heads/{branch}")]);
        if !listing.text().await?.is_empty() {
            return Ok(branch.clone());
        }
        let default = forge.default_branch(token).await?;
        events.warn(&format!("The remote has no branch {branch}, so the pull request is against {default}."));
        Ok(default)
    }
}

struct Remotes {
    push: Option<NamedRemote>,
    /// Present where `remote.pushDefault` names another remote than the one that the work came from.
    upstream: Option<NamedRemote>,
}

impl Remotes {
    async fn find(repo: &Repo) -> Result<Self> {
        let names = repo.git(&["remote"]).text().await?;
        let known = |wanted: Option<&str>| names.lines().find(|name| Some(*name) == wanted);
        let usual = known(Some("origin")).or(names.lines().next());
        let Some(chosen) = repo.setting("remote.pushDefault").await else {
            return Ok(Self { push: NamedRemote::find(repo, usual).await?, upstream: None });
        };
        ensure!(
            known(Some(&chosen)).is_some(),
            "remote.pushDefault names `{chosen}`, which is no remote. Add it, or unset that"
        );
        let candidates = [known(repo.tracked_remote().await.as_deref()), known(Some("upstream")), usual];
        let upstream = candidates.into_iter().flatten().next().filter(|name| *name != chosen);
        Ok(Self {
            push: NamedRemote::find(repo, Some(&chosen)).await?,
            upstream: NamedRemote::find(repo, upstream).await?,
        })
    }
}

impl NamedRemote {
    async fn find(repo: &Repo, name: Option<&str>) -> Result<Option<Self>> {
        let Some(name) = name else { return Ok(None) };
        let url = repo.git(&["remote", "get-url", "--push", "--", name]).text().await?;
        // Makes a password in the address a known secret.
        crate::secrets::without_login(&url);
        Ok(Some(Self { name: name.into(), url }))
    }
}
