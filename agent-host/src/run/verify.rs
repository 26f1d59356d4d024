//! Runs the verify command on the very tree that would be delivered.

use anyhow::Result;
use shared_schema::event::{Check, Kind, Step};

use crate::agent::Agent;
use crate::recorder::Emit;
use crate::stop::Flow;
use crate::workspace::{self, Source};

/// A command that rewrites files, as a formatter does, gets this many runs to leave them alone.
const MAX_ROUNDS: u32 = 3;

#[derive(Default)]
pub struct Verifier {
    /// The base never changes, so it is tried once.
    fails_on_base: Option<bool>,
}

impl Verifier {
    pub async fn check(&mut self, agent: &mut Agent, command: &str) -> Flow<Check> {
        let stop = agent.recorder.stop.clone();
        agent.recorder.begin(Step::Verify, command);
        let check = loop {
            match stop.race(self.run(agent, command)).await? {
                Err(error) if workspace::is_lost(&error) => {
                    agent.recover().await?;
                    // The loss may have come while the base's files were in place.
                    let tip = agent
                        .recorder
                        .state()
                        .tip()
                        .map(String::from)
                        .filter(|_| agent.workspace.recipe.source.is_some());
                    if let Some(tip) = tip {
                        agent.workspace.switch_to(&tip).await?;
                    }
                }
                check => break check?,
            }
        };
        agent.recorder.emit(Kind::Checked(check.clone()));
        agent.recorder.end(Step::Verify, check.passed);
        Ok(check)
    }

    async fn run(&mut self, agent: &mut Agent, command: &str) -> Result<Check> {
        let scope = agent.workspace.recipe.scope.clone();
        let Some(Source { repo, base }) = agent.workspace.recipe.source.clone() else {
            let result = agent.workspace.shell(command, &scope, &agent.recorder).await?;
            return Ok(Check {
                command: command.into(),
                passed: result.succeeded(),
                tree: None,
                output: result.text,
                fails_on_base: None,
            });
        };
        // Neither a job that the model left running nor an ignored file that it made is delivered, so neither may help.
        agent.workspace.restart().await?;
        let strays = agent.workspace.remove_strays().await?;
        agent.checkpoint().await?;
        let (workspace, recorder) = (&agent.workspace, &agent.recorder);
        let (mut tip, mut round) = (recorder.state().tip().unwrap_or(&base).to_owned(), 1);
        let mut result = loop {
            let mut result = workspace.shell(command, &scope, recorder).await?;
            let after = workspace.checkpoint(&tip).await?;
            let rewritten =
                if after.commit == tip { String::new() } else { repo.rewritten_files(&tip, &after.commit).await? };
            if rewritten.is_empty() || !result.succeeded() || round == MAX_ROUNDS {
                if after.commit != tip {
                    // What the command itself left behind is not part of the work.
                    repo.keep(&recorder.folder.id, &tip).await?;
                    workspace.switch_to(&tip).await?;
                }
                if result.succeeded() && !rewritten.is_empty() {
                    result.is_error = true;
                    result.text += &format!(
                        "\nThe command exits 0 but rewrites files on every run, so no one tree has passed it:\n{rewritten}"
                    );
                }
                break result;
            }
            recorder.emit(Kind::Checkpointed { commit: after.commit.clone(), left_out: after.left_out });
            (tip, round) = (after.commit, round + 1);
        };
        let (tree, passed) = (repo.tree(&tip).await?, result.succeeded());
        if !passed && !strays.is_empty() {
            let names = shared_schema::clip(&strays.join(", "), 1000);
            result.text += &format!(
                "\nThese ignored paths would not be delivered, so they were removed before the check: {names}"
            );
        }
        if !passed && self.fails_on_base.is_none() {
            self.fails_on_base = Some(
                tree == repo.tree(&base).await? || {
                    workspace.switch_to(&base).await?;
                    workspace.remove_strays().await?;
                    let on_base = workspace.shell(command, &scope, recorder).await?;
                    workspace.switch_to(&tip).await?;
                    !on_base.succeeded()
                },
            );
        }
        let fails_on_base = self.fails_on_base.filter(|_| !passed);
        Ok(Check { command: command.into(), passed, tree: Some(tree), output: result.text, fails_on_base })
    }
}

/// What the model hears of a failed check.
pub fn complaint(check: &Check) -> String {
    let base = match check.fails_on_base {
        Some(true) => " It also fails without your changes, so tell old failures from new ones.",
        Some(false) => " It passes without your changes, so they broke it.",
        None => "",
    };
    format!(
        "The check `{}` failed.{base} Fix the cause, or finish again and say why it cannot pass.\n{}",
        check.command, check.output
    )
}
