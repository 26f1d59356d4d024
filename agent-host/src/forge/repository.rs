//! One repository on a forge: the credential for it, and its pull requests.

use anyhow::{Context, Result, ensure};
use reqwest::Method;
use serde_json::{Value, json};

use super::api::{Answer, Api};
use super::app::{App, Installation, Scope};
use super::message::UNFINISHED_MARK;
use super::push::Pusher;
use super::remote::Remote;
use super::visit::Visit;
use crate::events::Emit;
use crate::http::{self, Retry};
use crate::repo::Repo;
use crate::secrets::{Secret, variable, without_login};

const REPOSITORY_VARIABLE: &str = "AGENT_HOST_GITHUB_REPO";
/// A new token may be refused for a few seconds.
const TOKEN_ATTEMPTS: u32 = 5;
const MAX_PAGES: u32 = 40;

pub enum Login {
    App(App),
    Token(Secret),
    /// Enough to read a public issue.
    Anonymous,
}

impl Login {
    /// The variables that other tools also use count only where the user asked for a pull request.
    pub fn from_env(is_asked_for: bool) -> Result<Option<Self>> {
        let names = ["AGENT_HOST_GITHUB_TOKEN", "GH_TOKEN", "GITHUB_TOKEN"];
        let token = names.into_iter().take(if is_asked_for { names.len() } else { 1 }).find_map(Secret::from_env);
        Ok(App::from_env()?.map(Self::App).or(token.map(Self::Token)))
    }

    pub fn required() -> Result<Self> {
        Self::from_env(true)?
            .context("this needs AGENT_HOST_GITHUB_TOKEN, or AGENT_HOST_GITHUB_APP_ID with AGENT_HOST_GITHUB_APP_KEY")
    }
}

/// What a repository gets of a run.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// The branch and the pull request.
    Sole,
    /// Only the branch.
    Fork,
    /// Only the pull request.
    Upstream,
}

pub struct Forge {
    /// Always on the configured server or this machine, so that the token can go nowhere else.
    pub push_url: String,
    api: Api,
    login: Login,
    repository: String,
    installation: Installation,
}

pub struct PullRequest<'a> {
    pub head: &'a str,
    /// Whose fork has `head`, where this repository does not.
    pub fork_owner: Option<&'a str>,
    pub base: &'a str,
    pub title: &'a str,
    pub body: &'a str,
    pub is_draft: bool,
}

impl Forge {
    /// Proves that the login reaches the repository, and mints nothing yet.
    pub async fn find(login: Login, remote_url: Option<&str>, role: Role) -> Result<Self> {
        let remote = remote_url.and_then(Remote::parse);
        let web = Api::from_env()?.web_url()?;
        let named = variable(REPOSITORY_VARIABLE).filter(|_| role != Role::Fork);
        let host = web.host_str().unwrap_or_default();
        let mut push_url = None;
        let repository = if let Some(named) = named {
            named
        } else {
            let (remote, url) = remote.zip(remote_url).with_context(|| format!("no remote names a repository. Add one, set {REPOSITORY_VARIABLE}=owner/name, or pass --publish none"))?;
            ensure!(
                remote.may_be_on(host),
                "the remote is not on {host}. Set AGENT_HOST_GITHUB_API_URL to its API, or pass --publish push or none"
            );
            let is_on_server = url::Url::parse(url).is_ok_and(|url| url.origin() == web.origin());
            push_url = (is_on_server || remote.host.is_none()).then(|| without_login(url));
            remote.repository
        };
        let mut forge = Self::named(login, &repository).await?;
        forge.push_url = push_url.unwrap_or(forge.push_url);
        if let Login::Token(token) = &forge.login {
            let found = forge
                .get("", token)
                .await
                .with_context(|| format!("the token does not reach {repository}. Check it, or pass --publish none"))?;
            ensure!(
                role == Role::Upstream || found["permissions"]["push"] != false || token.expose().starts_with("ghs_"),
                "the token cannot push to {repository}"
            );
        }
        Ok(forge)
    }

    /// As [`Self::named`], for work that needs a login.
    pub async fn logged_in(repository: &str) -> Result<Self> {
        Self::named(Login::required()?, repository).await
    }

    /// As [`Self::named`], for reading what may be public.
    pub async fn for_reading(repository: &str) -> Result<Self> {
        Self::named(Login::from_env(true)?.unwrap_or(Login::Anonymous), repository).await
    }

    /// The repository `owner/name` on the configured server.
    pub async fn named(login: Login, repository: &str) -> Result<Self> {
        let is_name = |part: &str| {
            !part.trim_matches('.').is_empty() && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        };
        ensure!(
            repository.split('/').count() == 2 && repository.split('/').all(is_name),
            "`{repository}` is not owner/name. Set {REPOSITORY_VARIABLE}"
        );
        let api = Api::from_env()?;
        let installation = match &login {
            Login::App(app) => app.installation(&api, repository).await?,
            _ => Installation::default(),
        };
        let push_url = http::join(&api.web_url()?, &format!("/{repository}.git"));
        Ok(Self { push_url, api, login, repository: repository.into(), installation })
    }

    pub fn pusher<'a>(&'a self, repo: &'a Repo, token: &'a Secret) -> Pusher<'a> {
        Pusher { repo, url: &self.push_url, token: Some(token) }
    }

    async fn get(&self, path: &str, token: &Secret) -> Result<Value> {
        self.api.send(Method::GET, &format!("/repos/{}{path}", self.repository), token, None).await?.ok()
    }

    pub fn owner(&self) -> &str {
        self.repository.split('/').next().unwrap_or_default()
    }

    /// A token that is minted for `work` is revoked afterwards.
    pub async fn with_token<T>(&self, work: impl AsyncFnOnce(&Secret) -> Result<T>) -> Result<T> {
        self.in_scope(Scope::Publishing, work).await
    }

    pub async fn visit<T>(&self, work: impl AsyncFnOnce(&Visit) -> Result<T>) -> Result<T> {
        self.in_scope(Scope::Discussing, async |token| work(&Visit::new(&self.api, &self.repository, token)).await)
            .await
    }

    async fn in_scope<T>(&self, scope: Scope, work: impl AsyncFnOnce(&Secret) -> Result<T>) -> Result<T> {
        let token = self.token(scope).await?;
        let result = Box::pin(work(&token)).await;
        self.release(&token).await;
        result
    }

    async fn token(&self, scope: Scope) -> Result<Secret> {
        let app = match &self.login {
            Login::Token(token) => return Ok(token.clone()),
            Login::Anonymous => return Ok(Secret::public("")),
            Login::App(app) => app,
        };
        let token = app.mint(&self.api, &self.installation, &self.repository, scope).await?;
        let path = format!("/repos/{}", self.repository);
        let judge = |answer: &Result<Answer>| match answer {
            Ok(answer) if answer.status == 401 => Retry::AfterBackoff,
            _ => Retry::No,
        };
        http::retrying(TOKEN_ATTEMPTS, || self.api.send(Method::GET, &path, &token, None), judge).await?;
        Ok(token)
    }

    /// Revokes a minted token. Should that fail, it lapses within the hour.
    async fn release(&self, token: &Secret) {
        if matches!(self.login, Login::App(_)) {
            let _ = self.api.send(Method::DELETE, "/installation/token", token, None).await;
        }
    }

    pub async fn default_branch(&self, token: &Secret) -> Result<String> {
        Ok(self.get("", token).await?["default_branch"]
            .as_str()
            .context("the repository has no default branch")?
            .into())
    }

    /// Opens the pull request, or updates the one that its branch has. Returns its address.
    pub async fn propose(&self, pull: &PullRequest<'_>, token: &Secret, events: &dyn Emit) -> Result<String> {
        let path = format!("/repos/{}/pulls", self.repository);
        let head = pull.fork_owner.map_or(pull.head.into(), |owner| format!("{owner}:{}", pull.head));
        let mut fields =
            json!({ "title": pull.title, "body": pull.body, "head": head, "base": pull.base, "draft": pull.is_draft });
        let mut answer = self.api.send(Method::POST, &path, token, Some(&fields)).await?;
        if pull.is_draft && answer.status == 422 && answer.message().to_lowercase().contains("draft") {
            fields["draft"] = false.into();
            answer = self.api.send(Method::POST, &path, token, Some(&fields)).await?;
        }
        if matches!(answer.status, 409 | 422) && answer.message().contains("already exists") {
            let open = self.open_pull_request(pull.fork_owner.unwrap_or(self.owner()), pull.head, token).await?;
            let number = open["number"].as_u64().context("the forge lists a pull request without a number")?;
            // A draft without the mark is one that a person made. Gitea, which has no node ids, goes by the title alone.
            let is_own_draft =
                open["draft"] == true && open["title"].as_str().is_some_and(|title| title.starts_with(UNFINISHED_MARK));
            if let Some(node) = open["node_id"].as_str().filter(|_| is_own_draft && !pull.is_draft)
                && let Err(error) = self.mark_ready(node, token).await
            {
                events.warn(&format!("The pull request is still a draft ({error:#}). Mark it ready yourself."));
            }
            answer = self
                .api
                .send(
                    Method::PATCH,
                    &format!("{path}/{number}"),
                    token,
                    Some(&json!({ "title": pull.title, "body": pull.body })),
                )
                .await?;
        }
        Ok(answer.ok()?["html_url"].as_str().context("the forge named no pull request")?.into())
    }

    /// Only GraphQL can do this.
    async fn mark_ready(&self, node: &str, token: &Secret) -> Result<()> {
        let query =
            "mutation($id: ID!) { markPullRequestReadyForReview(input: {pullRequestId: $id}) { clientMutationId } }";
        self.api.graphql(query, json!({ "id": node }), token).await.map(drop)
    }

    /// Gitea ignores the `head` filter, so the branch is compared here too.
    async fn open_pull_request(&self, owner: &str, head: &str, token: &Secret) -> Result<Value> {
        for page in 1..=MAX_PAGES {
            let listed = self.get(&format!("/pulls?state=open&head={owner}:{head}&page={page}"), token).await?;
            let Some(pulls) = listed.as_array().filter(|pulls| !pulls.is_empty()) else { break };
            if let Some(pull) = pulls.iter().find(|pull| pull["head"]["ref"] == head) {
                return Ok(pull.clone());
            }
        }
        anyhow::bail!("the forge says that {head} has a pull request, but lists none")
    }
}
