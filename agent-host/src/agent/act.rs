//! Carries out one reply's calls: reads side by side, writes in order, each between its hooks.

use std::cell::Cell;
use std::time::{Duration, Instant};

use futures::StreamExt;
use shared_schema::event::{Blocked, Kind, Purpose, ToolResult};
use shared_schema::tools::ToolCall;
use shared_schema::{Call, Reply, plural};

use super::Agent;
use super::action::{Action, caption};
use crate::hooks::Trigger;
use crate::recorder::Emit;
use crate::workspace;

const PARALLEL_READS: usize = 8;
const CUT_SHORT: &str =
    "Your reply reached its length limit inside this call, so it did not run. Send it again in smaller pieces.";
const NOT_RUN: &str = "Not run, because this turn was interrupted.";

/// What a turn's calls came to.
#[derive(Default)]
pub struct Effects {
    /// One for each call, in order.
    pub results: Vec<ToolResult>,
    pub may_have_written: bool,
    /// A call was dropped halfway, by a stop or by the loss of the server.
    pub was_cut_off: bool,
    /// How many calls were well-formed.
    pub valid_calls: usize,
}

struct Performed {
    /// What ran, after hooks had their say. `None` if nothing did.
    action: Option<Action>,
    result: ToolResult,
    context: Vec<String>,
    duration: Duration,
}

impl Performed {
    fn refused(text: impl Into<String>) -> Self {
        Self { action: None, result: ToolResult::error(text), context: Vec::new(), duration: Duration::ZERO }
    }
}

impl Agent {
    /// Every call gets a result, even after a stop, so that the history stays valid.
    pub async fn act(&self, reply: &Reply, purpose: Purpose) -> Effects {
        let mut parsed: Vec<_> = reply.calls.iter().map(|call| (call, Action::parse(call))).collect();
        if let Some((_, last)) = parsed.last_mut().filter(|_| reply.is_cut_short()) {
            *last = Err(CUT_SHORT.into());
        }
        for (_, action) in parsed.iter_mut().filter(|_| purpose == Purpose::Review) {
            if action.as_ref().is_ok_and(|action| action.may_write() || matches!(action, Action::Plan(_))) {
                *action = Err("A reviewer only reads.".into());
            }
        }
        let mut effects =
            Effects { valid_calls: parsed.iter().filter(|(_, action)| action.is_ok()).count(), ..Effects::default() };
        let was_cut_off = Cell::new(false);
        let writes = |(_, action): &(&Call, Result<Action, String>)| action.as_ref().is_ok_and(Action::may_write);
        for batch in parsed.chunk_by(|a, b| !writes(a) && !writes(b)) {
            let running = batch
                .iter()
                .map(|(call, action)| async { (*call, self.perform(call, action.clone(), &was_cut_off).await) });
            let mut running = futures::stream::iter(running).buffered(PARALLEL_READS);
            while let Some((call, performed)) = running.next().await {
                effects.may_have_written |= performed.action.as_ref().is_some_and(Action::may_write);
                let result = self.observe(call, performed).await;
                self.recorder.emit(Kind::ToolFinished { purpose, call_id: call.id.clone(), result: result.clone() });
                effects.results.push(result);
            }
        }
        Effects { was_cut_off: was_cut_off.get(), ..effects }
    }

    async fn perform(&self, call: &Call, action: Result<Action, String>, was_cut_off: &Cell<bool>) -> Performed {
        let arguments =
            action.as_ref().map_or_else(|_| call.parsed_arguments().unwrap_or_default().into(), Action::arguments);
        let seq =
            self.recorder.emit(Kind::ToolStarted { call_id: call.id.clone(), name: call.name.clone(), arguments });
        let action = match action {
            Ok(_) if was_cut_off.get() => return Performed::refused(NOT_RUN),
            Ok(action) => action,
            Err(complaint) => return Performed::refused(complaint),
        };
        let trigger = Trigger::PreToolUse { call_id: call.id.clone(), action: action.clone() };
        let Ok(verdict) = self.fire(trigger).await else { return Performed::refused(NOT_RUN) };
        let action = verdict.action.unwrap_or(action);
        if let Some((hook, reason)) = verdict.block {
            let text = format!("Blocked by {hook}: {reason}");
            let blocked =
                Blocked { call_id: call.id.clone(), call: caption(action.name(), &action.arguments()), hook, reason };
            self.recorder.emit(Kind::ToolBlocked(blocked));
            return Performed { context: verdict.context, ..Performed::refused(text) };
        }
        let started = Instant::now();
        let result = match &action {
            Action::Plan(plan) => {
                self.recorder.emit(Kind::PlanUpdated { plan: plan.clone() });
                let open = plan.iter().filter(|todo| !todo.is_done()).count();
                ToolResult { text: format!("Plan saved; {} open.", plural(open, "step")), ..ToolResult::default() }
            }
            Action::Tool(tool) => self.call_tool(tool.clone(), seq, was_cut_off).await,
        };
        Performed { action: Some(action), result, context: verdict.context, duration: started.elapsed() }
    }

    async fn call_tool(&self, mut tool: ToolCall, seq: u64, was_cut_off: &Cell<bool>) -> ToolResult {
        if let ToolCall::RunShell(shell) = &mut tool {
            shell.command.insert_str(0, &self.hooks.shell_prelude());
        }
        let traceparent = crate::trace::traceparent(&self.recorder.folder.id, seq);
        let cause = match self.recorder.stop.race(self.workspace.call(&tool, Some(&traceparent), &self.recorder)).await
        {
            Ok(Ok(result)) => return result,
            Ok(Err(error)) if !workspace::is_lost(&error) => {
                return ToolResult::error(shared_schema::clip(&error.to_string(), 1000));
            }
            Ok(Err(error)) => {
                tracing::warn!("the tool server is lost: {error:#}");
                "The tool server died during this call, and background jobs ended with it."
            }
            Err(_) => "Interrupted: the run was stopped during this call.",
        };
        was_cut_off.set(true);
        let advice = if tool.only_reads() {
            "Call again."
        } else {
            "It may have had some of its effect; look before you repeat it."
        };
        ToolResult::error(format!("{cause} {advice}"))
    }

    /// The result as the model gets it.
    async fn observe(&self, call: &Call, performed: Performed) -> ToolResult {
        let Performed { action, mut result, mut context, duration } = performed;
        if let Some(action) = action {
            let trigger = Trigger::PostToolUse { call_id: call.id.clone(), action, result: result.clone(), duration };
            let verdict = self.fire(trigger).await.unwrap_or_default();
            result.text = verdict.output.unwrap_or(result.text);
            context.extend(
                verdict.context.into_iter().chain(verdict.block.map(|(hook, reason)| format!("{hook}: {reason}"))),
            );
        }
        result.text.extend(context.iter().map(|note| format!("\n\n<host>\n{note}\n</host>")));
        result
    }
}
