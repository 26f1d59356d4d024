//! The event that started a workflow of GitHub Actions: whether it asks for the agent, and for what.

use anyhow::Result;
use serde_json::Value;

use super::issue::{Frozen, Issue};
use super::link::Link;
use super::markdown::prose;
use super::marker::{self, mentions_agent};
use super::repository::Forge;
use super::visit::{Author, text};
use crate::secrets::redact;
use crate::text::one_line;

pub struct Trigger {
    /// The issue to resolve, or the pull request whose feedback to take up.
    pub link: Link,
    event: Value,
}

impl Trigger {
    /// The error says why the event is nothing for the agent.
    pub fn read(event: Value, label: &str) -> Result<Self, &'static str> {
        let is_asking = match text(&event["action"]) {
            "labeled" => text(&event["label"]["name"]).eq_ignore_ascii_case(label),
            "created" | "submitted" => mentions_agent(text(&event.get("comment").unwrap_or(&event["review"])["body"])),
            _ => false,
        };
        if !is_asking {
            return Err("the event has neither the label nor a mention");
        }
        if Author::read(&event["sender"]).is_bot {
            return Err("a bot sent the event");
        }
        let subject = event.get("pull_request").unwrap_or(&event["issue"]);
        let link = Link::parse(text(&subject["html_url"])).ok_or("the event names no issue or pull request")?;
        Ok(Self { link, event })
    }

    async fn forge(&self) -> Result<Forge> {
        self.link.check_server()?;
        Forge::logged_in(&self.link.repository).await
    }

    pub async fn is_by_a_writer(&self) -> Result<bool> {
        let sender = Author::read(&self.event["sender"]);
        self.forge().await?.visit(async |visit| visit.may_instruct(&sender).await).await
    }

    pub async fn issue(&self) -> Result<Issue> {
        Issue::read(&self.link, Some(Frozen { issue: &self.event["issue"], comment: self.event.get("comment") })).await
    }

    /// Tells whoever asked why nothing was published, since nobody watches a workflow's log.
    pub async fn explain(&self, cause: &str) -> Result<()> {
        let body =
            marker::mark(&[], &format!("agent-host has published nothing: {}", prose(&one_line(&redact(cause), 1500))));
        self.forge().await?.visit(async |visit| visit.comment(self.link.number, &body).await).await
    }
}
