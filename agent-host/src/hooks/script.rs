//! One of the user's hooks: when it applies, how it is started, and what its answer means.

use std::path::PathBuf;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use async_trait::async_trait;
use fancy_regex::Regex;
use serde::Deserialize;
use serde_json::{Map, Value};
use shared_schema::clip;
use shared_schema::event::{Kind, Outcome};
use shared_schema::tools::{EditArgs, ToolCall};
use tokio::process::Command;

use super::process::{self, Exit};
use super::{Hook, Objection, Site, Trigger, Verdict, claude};
use crate::action::Action;
use crate::events::Emit;
use crate::stop::Ending;

/// Claude Code's limit on each string that a hook returns.
const MAX_TEXT_BYTES: usize = 10_000;
const PROJECT_VARIABLE: &str = "CLAUDE_PROJECT_DIR";

#[derive(Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Handler {
    command: String,
    args: Option<Vec<String>>,
    /// In seconds.
    pub timeout: Option<f64>,
    #[serde(default, rename = "async")]
    is_async: bool,
    #[serde(rename = "if")]
    condition: Option<String>,
    on_failure: Option<String>,
}

pub struct Script {
    pub event: &'static str,
    pub matchers: Vec<Regex>,
    pub handler: Handler,
    pub project: PathBuf,
    pub exports: Option<Rc<tempfile::NamedTempFile>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Answer {
    #[serde(rename = "continue")]
    go_on: Option<bool>,
    stop_reason: Option<String>,
    system_message: Option<String>,
    decision: Option<String>,
    reason: Option<String>,
    hook_specific_output: Specific,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Specific {
    additional_context: Option<String>,
    permission_decision: Option<String>,
    permission_decision_reason: Option<String>,
    updated_input: Option<Map<String, Value>>,
    updated_tool_output: Option<Value>,
}

impl Script {
    pub fn command_line(&self) -> String {
        [&self.handler.command]
            .into_iter()
            .chain(self.handler.args.iter().flatten())
            .cloned()
            .collect::<Vec<_>>()
            .join(" ")
    }

    fn applies(&self, trigger: &Trigger, input: &Value) -> bool {
        let Some(field) = claude::matched_field(self.event) else { return true };
        let names: Vec<&str> = input[field].as_str().into_iter().chain(trigger.action().map(Action::name)).collect();
        let is_matched =
            self.matchers.iter().any(|matcher| names.iter().any(|name| matcher.is_match(name).unwrap_or(true)));
        is_matched && self.handler.condition.as_ref().is_none_or(|rule| super::condition::meets(rule, &names, input))
    }

    fn command(&self) -> Command {
        let mut command = if let Some(args) = &self.handler.args {
            let fill =
                |word: &String| word.replace(&format!("${{{PROJECT_VARIABLE}}}"), &self.project.to_string_lossy());
            let mut command = Command::new(fill(&self.handler.command));
            command.args(args.iter().map(fill));
            command
        } else {
            let mut command = Command::new("sh");
            command.args(["-c", &self.handler.command]);
            command
        };
        crate::secrets::withhold(&mut command).current_dir(&self.project).env(PROJECT_VARIABLE, &self.project);
        if let Some(exports) = self.exports.as_ref().filter(|_| self.event == "SessionStart") {
            command.env("CLAUDE_ENV_FILE", exports.path());
        }
        command
    }

    fn time_limit(&self) -> Duration {
        let (usual, most) = match self.event {
            "SessionEnd" => (1.5, 60.0),
            "UserPromptSubmit" => (30.0, 86_400.0),
            _ => (600.0, 86_400.0),
        };
        Duration::from_secs_f64(self.handler.timeout.unwrap_or(usual).min(most))
    }

    fn interpret(&self, exit: &Exit, trigger: &Trigger, site: &Site, name: &str) -> Result<Verdict> {
        let stdout = exit.stdout.trim();
        let stderr = exit.stderr.trim();
        let json = serde_json::from_str::<Value>(stdout).ok().filter(Value::is_object);
        let mut verdict = Verdict::default();
        let answer = match (json, exit.code) {
            (Some(json), 2) => Answer::deserialize(json).unwrap_or_default(),
            (Some(json), _) => {
                Answer::deserialize(json).map_err(|error| anyhow!("printed JSON of the wrong shape ({error})"))?
            }
            (None, 0) if !stdout.is_empty() && matches!(self.event, "SessionStart" | "UserPromptSubmit") => {
                verdict.context.push(clip(stdout, MAX_TEXT_BYTES));
                Answer::default()
            }
            (None, 0 | 2) => Answer::default(),
            (None, code) => bail!("exited with {code}: {}", clip(stderr, 1000)),
        };
        let has_decided = answer.decision.is_some() || answer.hook_specific_output.permission_decision.is_some();
        // A guard that fails may print its error as JSON, and that is no consent.
        if self.event == "PreToolUse" && !matches!(exit.code, 0 | 2) && !has_decided && answer.go_on != Some(false) {
            bail!("exited with {}: {}", exit.code, clip(format!("{stdout} {stderr}").trim(), 1000));
        }
        answer.system_message.inspect(|message| site.journal.note(&clip(message, MAX_TEXT_BYTES)));
        if answer.go_on == Some(false) && !matches!(self.event, "PreCompact" | "Notification" | "SessionEnd") {
            let reason = clip(&answer.stop_reason.unwrap_or_default(), MAX_TEXT_BYTES);
            site.journal
                .stop
                .request(Ending::new(Outcome::Cancelled, format!("{name} ended the run. {reason}").trim_end()));
        }
        let specific = answer.hook_specific_output;
        // Nobody is there to ask, so anything but consent is a refusal.
        let is_denied = specific.permission_decision.is_some_and(|decision| decision != "allow");
        if exit.code == 2 || is_denied || answer.decision.as_deref() == Some("block") {
            let reason =
                specific.permission_decision_reason.filter(|_| is_denied).or(answer.reason).unwrap_or(stderr.into());
            let reason = clip(if reason.is_empty() { "no reason given" } else { &reason }, MAX_TEXT_BYTES);
            verdict.block = Some(Objection { hook: name.into(), reason });
        }
        verdict.context.extend(specific.additional_context.map(|text| clip(&text, MAX_TEXT_BYTES)));
        if let (Trigger::PreToolUse { action, .. }, Some(input)) = (trigger, specific.updated_input) {
            verdict.action = Some(
                claude::updated_action(action, input)
                    .map_err(|error| anyhow!("gave an unusable updatedInput: {error}"))?,
            );
        }
        verdict.output = specific.updated_tool_output.map(|output| {
            clip(output.as_str().or(output["stdout"].as_str()).unwrap_or(&output.to_string()), MAX_TEXT_BYTES)
        });
        Ok(verdict)
    }
}

#[async_trait(?Send)]
impl Hook for Script {
    async fn run(&self, trigger: &Trigger, site: &Site<'_>) -> Option<Verdict> {
        trigger.event_name().filter(|event| *event == self.event)?;
        match trigger.action() {
            Some(Action::Tool(ToolCall::EditFile(call))) if !call.edits.is_empty() => {
                Some(self.run_on_each_edit(call, trigger, site).await)
            }
            _ => self.run_once(trigger, site).await,
        }
    }
}

impl Script {
    /// Scripts know `Edit` as one replacement in one file.
    async fn run_on_each_edit(&self, call: &EditArgs, trigger: &Trigger, site: &Site<'_>) -> Verdict {
        let mut merged = Verdict::default();
        let mut updated = call.clone();
        for (part, item) in call.parts().into_iter().zip(&mut updated.edits) {
            let trigger = trigger.about(Action::Tool(ToolCall::EditFile(part)));
            let verdict = self.run_once(&trigger, site).await.unwrap_or_default();
            merged.block = merged.block.or(verdict.block);
            merged.context.extend(verdict.context);
            merged.output = verdict.output.or(merged.output);
            if let Some(Action::Tool(ToolCall::EditFile(changed))) = verdict.action {
                match changed.into_item() {
                    Some(changed) => *item = changed,
                    None => {
                        return Verdict::blocked(
                            "a PreToolUse hook",
                            "its updatedInput for one of the edits is no replacement".into(),
                        );
                    }
                }
            }
        }
        merged.context.dedup();
        Verdict { action: (updated != *call).then_some(Action::Tool(ToolCall::EditFile(updated))), ..merged }
    }

    async fn run_once(&self, trigger: &Trigger, site: &Site<'_>) -> Option<Verdict> {
        let input = Some(trigger.input(site, &self.project)).filter(|input| self.applies(trigger, input))?;
        if self.handler.is_async {
            let started = process::detach(self.command(), &input.to_string(), self.time_limit());
            started
                .err()
                .inspect(|error| site.journal.warn(&format!("An async {} hook did not start: {error}", self.event)));
            return None;
        }
        let running = process::run(self.command(), input.to_string(), self.time_limit());
        let started = Instant::now();
        let hook = crate::text::one_line(&self.command_line(), 80);
        let name = format!("the {} hook `{hook}`", self.event);
        let mut verdict =
            running.await.and_then(|exit| self.interpret(&exit, trigger, site, &name)).unwrap_or_else(|error| {
                // A PreToolUse hook is a guard, and one that fails has not allowed the call.
                let blocks = self
                    .handler
                    .on_failure
                    .as_deref()
                    .map_or(self.event == "PreToolUse", |choice| choice == "block" && self.event != "Stop");
                if blocks {
                    return Verdict::blocked(&name, format!("it {error:#}"));
                }
                site.journal.warn(&format!("Ignoring {name}, which {error:#}"));
                Verdict::default()
            });
        if let Some(Objection { reason, .. }) =
            verdict.block.take_if(|_| matches!(self.event, "SessionStart" | "SessionEnd" | "Notification"))
        {
            site.journal.warn(&format!("From {name}: {reason}"));
        }
        let duration_ms = started.elapsed().as_millis() as u64;
        site.journal.emit(Kind::HookFinished {
            event: self.event.into(),
            hook,
            duration_ms,
            blocked: verdict.block.is_some(),
        });
        Some(verdict)
    }
}
