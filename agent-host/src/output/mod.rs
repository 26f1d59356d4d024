//! Standard output and standard error have one owner: this module, or the TUI while it is up.

mod narrate;
mod report;

use std::io::{IsTerminal, Write};
use std::sync::mpsc::Sender;

use shared_schema::RunState;
use shared_schema::event::{Event, Kind};

pub use narrate::{Remark, Tone, narrate, result_caption};
pub use report::report;

use crate::agent::action::{PLAN_TOOL, caption};
use crate::recorder::Reader;
use crate::secrets::{redact, variable};
use crate::stop::Stop;
use crate::text::{one_line, printable};

/// The TUI on a terminal, else lines.
pub fn front_end(json: bool, stop: &Stop, typed: Sender<String>) -> Box<dyn Reader> {
    let is_terminal = std::io::stdout().is_terminal()
        && std::io::stdin().is_terminal()
        && variable("TERM").is_some_and(|name| name != "dumb");
    match (is_terminal && !json).then(|| crate::tui::Tui::start(stop.clone(), typed)) {
        Some(Ok(tui)) => Box::new(tui),
        _ => lines(json),
    }
}

pub fn lines(json: bool) -> Box<dyn Reader> {
    if json { Box::new(Json) } else { Box::<Plain>::default() }
}

/// Prints a line that is safe for a terminal. A reader that has gone away does not end a run.
pub fn say(text: &str) {
    let _ = writeln!(std::io::stdout(), "{}", printable(text));
}

pub fn say_json(value: &impl serde::Serialize) {
    let _ = writeln!(std::io::stdout(), "{}", serde_json::json!(value));
}

pub fn complain(level: &str, text: &str) {
    let _ = writeln!(std::io::stderr(), "{level}: {}", printable(&redact(text)));
}

struct Json;

impl Reader for Json {
    fn read(&mut self, event: &Event, _: &RunState) {
        if !event.kind.is_transient() {
            say_json(event);
        }
    }
}

#[derive(Default)]
struct Plain {
    /// The id and the caption of each call in flight.
    calls: Vec<(String, String)>,
    plan: Vec<shared_schema::Todo>,
}

impl Reader for Plain {
    fn read(&mut self, event: &Event, state: &RunState) {
        match &event.kind {
            Kind::ModelReplied { reply, purpose, .. } if *purpose == shared_schema::event::Purpose::Agent => {
                // The last words come whole in the report.
                let opening = one_line(reply.text.trim().split("\n\n").next().unwrap_or_default(), 600);
                say(format!("turn {} ({}) {opening}", state.turns, state.cost_usd).trim_end());
            }
            Kind::ToolStarted { call_id, name, arguments } => {
                self.calls.push((call_id.clone(), caption(name, arguments)))
            }
            Kind::ToolFinished { call_id, result, .. } => {
                let call = self.calls.extract_if(.., |(id, _)| id == call_id).next().unwrap_or_default().1;
                if call != PLAN_TOOL || result.is_error {
                    say(&format!("  {call} -> {}", result_caption(result)));
                }
            }
            Kind::PlanUpdated { plan } => {
                for todo in plan.iter().filter(|todo| !self.plan.contains(todo)) {
                    say(&format!("  {todo}"));
                }
                self.plan.clone_from(plan);
            }
            Kind::RunFinished(result) => say(&format!("\n{}", report(state, result))),
            kind => {
                if let Some(Remark { text, .. }) = narrate(kind, state) {
                    say(&text.replace('\n', "\n  "));
                }
            }
        }
    }
}
