//! Gathers what reviewers and CI ask of a pull request, less what has been answered.

mod answer;
mod checks;
mod discussion;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;
use shared_schema::{CommitId, OpenPull, Point, clip};

pub use answer::push_and_answer;

use self::discussion::Discussion;
use super::Remotes;
use super::issue::left_out;
use super::link::Link;
use super::remote::Remote;
use super::repository::Forge;
use super::visible::{plain, untrusted, visible};
use super::visit::{Visit, text};
use crate::repo::Repo;

const DESCRIPTION_BYTES: usize = 6000;

pub struct Review {
    pub pull_request: OpenPull,
    /// The tip of its branch on the remote.
    pub head: CommitId,
    pub merge_base: CommitId,
    pub base_branch: String,
    pub description: String,
    pub requests: Vec<Request>,
    pub warnings: Vec<String>,
}

/// A point, and what the model is told of it.
pub struct Request {
    pub point: Point,
    pub text: String,
}

impl Review {
    /// Also fetches the branch and its target into `repo`, under refs of the host's own.
    pub async fn gather(repo: &Repo, link: &Link) -> Result<Self> {
        let forge = Forge::logged_in(&link.repository).await?;
        forge.visit(async |visit| Self::read(repo, link, &forge, visit).await).await
    }

    async fn read(repo: &Repo, link: &Link, forge: &Forge, visit: &Visit<'_>) -> Result<Self> {
        let answer = visit.get(&format!("/pulls/{}", link.number)).await?;
        ensure!(answer.status != 404, "there is no pull request {link}, or the token cannot read it");
        let pull = answer.ok()?;
        ensure!(pull["state"] == "open", "the pull request {link} is closed, so there is nothing to mend");
        let pull_request = describe(repo, link, &pull).await?;
        let base_branch = text(&pull["base"]["ref"]).to_owned();

        let target = forge.pusher(repo, visit.token).fetch(&base_branch).await?;
        let head = if pull_request.head_repository == link.repository {
            forge.pusher(repo, visit.token).fetch(&pull_request.branch).await?
        } else {
            let fork = Forge::logged_in(&pull_request.head_repository).await?;
            fork.with_token(async |token| fork.pusher(repo, token).fetch(&pull_request.branch).await).await?
        };
        let merge_base = repo.merge_bases(target.as_str(), head.as_str()).await.into_iter().next();
        let merge_base = merge_base
            .context("the clone lacks the commit that the pull request starts from. Run `git fetch --unshallow`")?;

        let discussion = Discussion::read(visit, &pull_request).await?;
        let (mut requests, dropped) = discussion.requests(visit).await?;
        let mut warnings = Vec::from_iter(left_out(dropped));
        requests.extend(checks::failures(visit, &head, &discussion.answered, &mut warnings).await?);

        // Even the host's own description may quote a stranger's issue.
        let description = untrusted(&format!(
            "{}\n\n{}",
            plain(text(&pull["title"])),
            clip(&visible(text(&pull["body"])), DESCRIPTION_BYTES)
        ));
        Ok(Self { pull_request, head, merge_base, base_branch, description, requests, warnings })
    }
}

/// Refuses a branch that the host must not push to.
async fn describe(repo: &Repo, link: &Link, pull: &Value) -> Result<OpenPull> {
    let head = text(&pull["head"]["repo"]["full_name"]);
    let branch = text(&pull["head"]["ref"]);
    let own = Remotes::find(repo).await?.push.and_then(|remote| Remote::parse(&remote.url));
    let head_repository = if !head.is_empty() && head == text(&pull["base"]["repo"]["full_name"]) {
        ensure!(
            pull["base"]["repo"]["default_branch"] != branch,
            "{link} comes from the default branch, to which nothing is pushed"
        );
        link.repository.clone()
    } else if own.is_some_and(|own| own.repository.eq_ignore_ascii_case(head)) {
        head.to_owned()
    } else {
        bail!(
            "{link} comes from someone else's fork. If the fork is yours, name its remote in `git config remote.pushDefault`"
        );
    };
    Ok(OpenPull {
        url: text(&pull["html_url"]).into(),
        repository: link.repository.clone(),
        number: link.number,
        head_repository,
        branch: branch.into(),
    })
}
