//! The facts of a run's result, drawn from its state and its repository. The model's word sets none of them.

use std::path::Path;

use anyhow::Result;
use shared_schema::event::{Check, Evidence, FileChange, Outcome, RunResult, SCHEMA_VERSION, Verified};
use shared_schema::{Attempt, CommitId, RunState, Todo};

use crate::check::is_test;
use crate::repo::{Place, Repo};
use crate::stop::Ending;
use crate::text::quote;

pub async fn changes(state: &RunState, repo: Option<&Repo>) -> Result<Vec<FileChange>> {
    match (repo, &state.start.base_commit, &state.checkpoint) {
        (Some(repo), Some(base), Some(tip)) => repo.changes(base, tip).await,
        _ => Ok(Vec::new()),
    }
}

/// What checking has shown of the files that the run would deliver now.
struct Findings<'a> {
    check: Option<&'a Check>,
    evidence: Option<&'a Evidence>,
    doubt: Option<String>,
}

impl<'a> Findings<'a> {
    async fn of(state: &'a RunState, repo: Option<&Repo>) -> Self {
        let tree = match (repo, state.tip().filter(|_| state.check.is_some())) {
            (Some(repo), Some(tip)) => repo.tree(tip).await.ok(),
            _ => None,
        };
        match state.check.as_ref().filter(|check| check.tree.is_none() || check.tree == tree) {
            Some(_) if !state.withheld.is_empty() => Self {
                check: None,
                evidence: None,
                doubt: Some("some of the checked files could not be committed".into()),
            },
            Some(check) => Self { check: Some(check), evidence: state.evidence.as_ref(), doubt: check.doubt.clone() },
            None => Self { check: None, evidence: None, doubt: None },
        }
    }
}

/// The present attempt, were it to end now.
pub async fn attempt(state: &RunState, repo: Option<&Repo>, ending: &Ending) -> Attempt {
    let Findings { check, evidence, .. } = Findings::of(state, repo).await;
    Attempt {
        number: state.attempt_number(),
        model: state.start.settings.model.clone().unwrap_or_default(),
        effort: state.start.settings.effort,
        outcome: ending.outcome,
        reason: ending.reason.clone(),
        verified: check.map_or(Verified::Unchecked, Check::verified),
        proof: evidence.and_then(|evidence| evidence.proof),
        turns: state.attempt_turns(),
        cost_usd: state.attempt_cost(),
        commit: work(state, repo).await,
    }
}

/// `None` if the files are the base's, also after an edit that was taken back.
async fn work(state: &RunState, repo: Option<&Repo>) -> Option<CommitId> {
    let (repo, base, tip) = (repo?, state.start.base_commit.as_ref()?, state.checkpoint.as_ref()?);
    // A merge is work even if it changes no file.
    let may_be_a_merge = !state.start.settings.given_refs.is_empty();
    let is_unchanged = tip == base || (!may_be_a_merge && repo.tree(tip).await.ok() == repo.tree(base).await.ok());
    (!is_unchanged).then(|| tip.clone())
}

pub async fn describe(state: &RunState, place: &Place, ending: &Ending) -> RunResult {
    let repo = place.repo().ok();
    let repo = repo.as_ref();
    let changes = changes(state, repo).await.unwrap_or_default();
    let Findings { check, evidence, doubt } = Findings::of(state, repo).await;
    let mut attempts: Vec<Attempt> = state.set_aside.iter().map(|other| other.attempt.clone()).collect();
    attempts.push(attempt(state, repo, ending).await);
    attempts.sort_by_key(|attempt| attempt.number);
    RunResult {
        schema_version: SCHEMA_VERSION,
        id: state.start.id.clone(),
        outcome: ending.outcome,
        reason: ending.reason.clone(),
        summary: state.summary.clone(),
        verified: check.map_or(Verified::Unchecked, Check::verified),
        branch: state.delivery.as_ref().map(|delivery| delivery.branch.clone()),
        pr_url: state.pr_url.clone(),
        turns: state.turns,
        tokens: state.tokens,
        cost_usd: state.cost_usd,
        trace_bundle: None,
        fails_on_base: check.and_then(|check| check.fails_on_base),
        check_command: state.start.settings.verify.clone(),
        check_guessed: state.start.settings.check_guessed,
        unchecked_reason: doubt,
        attempts,
        proof: evidence.and_then(|evidence| evidence.proof),
        old_tests: evidence.and_then(|evidence| evidence.old_tests),
        changed_tests: changes.iter().map(|change| change.path.clone()).filter(|path| is_test(path)).collect(),
        changes,
        blocked: state.blocked.clone(),
        left_out: [&state.left_out[..], &state.withheld].concat(),
        refused_hosts: state.refused_hosts.clone(),
        remaining: state.plan.iter().filter(|todo| !todo.is_done()).map(Todo::text).collect(),
        next_command: next_command(state, &place.root, ending),
    }
}

fn next_command(state: &RunState, checkout: &Path, ending: &Ending) -> Option<String> {
    let verb = match ending.outcome {
        Outcome::Done => return None,
        Outcome::PublishFailed => "publish",
        _ if state.start.replay => return None,
        _ => "resume",
    };
    let raise = ending.raise.as_ref().map(|flags| format!(" {flags}")).unwrap_or_default();
    Some(format!("agent-host {verb} {} --repo {}{raise}", state.start.id, quote(&checkout.to_string_lossy())))
}
