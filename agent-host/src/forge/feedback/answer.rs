//! Pushes the mended branch, and then answers each point on the pull request.

use std::collections::HashMap;

use anyhow::{Context, Result};
use serde_json::json;
use shared_schema::event::{Delivery, Outcome, RunResult};
use shared_schema::{OpenPull, RunState, Thread};

use super::discussion::Discussion;
use crate::forge::api::Answer;
use crate::forge::markdown::{prose, quoted};
use crate::forge::marker;
use crate::forge::message::{headline, split_answers};
use crate::forge::repository::Forge;
use crate::forge::visit::Visit;
use crate::repo::Repo;
use crate::secrets::redact;
use crate::text::one_line;

pub async fn push_and_answer(
    repo: &Repo,
    pull: &OpenPull,
    state: &RunState,
    delivery: &Delivery,
    result: &RunResult,
) -> Result<()> {
    let base = state.start.base_commit.clone().unwrap_or_default();
    if state.pushed.as_ref() != Some(&delivery.commit) {
        let head = Forge::logged_in(&pull.head_repository).await?;
        let delivery = Delivery { branch: pull.branch.clone(), ..delivery.clone() };
        head.with_token(async |token| head.pusher(repo, token).push(&delivery, &base).await).await?;
    }
    // An earlier try may have pushed, and then failed to answer.
    let is_changed = state.round.head.as_ref().or(state.pushed.as_ref()) != Some(&delivery.commit);
    let news = if is_changed { format!("Pushed {}.", delivery.commit) } else { "Nothing was changed.".into() };
    let forge = Forge::logged_in(&pull.repository).await?;
    let answering = forge.visit(async |visit| answer(visit, pull, state, result, &news).await);
    answering.await.context("the branch is up to date, but the feedback is not answered")
}

/// Looks first, since an earlier try may have been cut short after some of its comments.
async fn answer(visit: &Visit<'_>, pull: &OpenPull, state: &RunState, result: &RunResult, news: &str) -> Result<()> {
    let answered = Discussion::read(visit, pull).await?.answered;
    let account = split_answers(&state.summary).0;
    // A model that the check sent back may not repeat its answers.
    let answers: HashMap<usize, String> = state.round.replies.iter().flat_map(|reply| split_answers(reply).1).collect();
    let commit = state.delivery.as_ref().map(|delivery| delivery.commit.as_str()).unwrap_or_default();
    let mut keys = vec![marker::key("report", commit, &state.summary)];
    let mut lines = Vec::new();
    for (point, number) in state.round.points.iter().zip(1..) {
        let is_left_open = result.outcome != Outcome::Done && !answers.contains_key(&number);
        if is_left_open || point.keys.iter().all(|key| answered.contains(key)) {
            continue;
        }
        let words =
            prose(&one_line(answers.get(&number).map_or("The agent gave no answer to this.", String::as_str), 1500));
        if let Some(thread) = &point.thread {
            let answer =
                reply(visit, pull, thread, &redact(&marker::mark(&point.keys, &format!("{words}\n\n{news}")))).await?;
            // The thread may have been deleted meanwhile.
            if !matches!(answer.status, 404 | 422) {
                answer.ok()?;
                continue;
            }
        }
        keys.extend(point.keys.clone());
        lines.push(format!("- **{}:** {words}", prose(&point.title)));
    }
    if keys.iter().all(|key| answered.contains(key)) {
        return Ok(());
    }
    let parts = [format!("{news} {}", headline(result)), quoted(&account), lines.join("\n")];
    let body = redact(&marker::mark(&keys, parts.join("\n\n").trim()));
    visit.comment(pull.number, &body).await
}

async fn reply(visit: &Visit<'_>, pull: &OpenPull, thread: &Thread, body: &str) -> Result<Answer> {
    if !visit.api.is_gitea() {
        return visit
            .post(
                &format!("/pulls/{}/comments/{}/replies", pull.number, thread.first_comment),
                &json!({ "body": body }),
            )
            .await;
    }
    // Gitea's API has no replies, so this is a comment on the same line.
    let side = if thread.is_on_old_side { "old_position" } else { "new_position" };
    let review = json!({ "event": "COMMENT", "comments": [{ "path": thread.path, side: thread.line, "body": body }] });
    visit.post(&format!("/pulls/{}/reviews", pull.number), &review).await
}
