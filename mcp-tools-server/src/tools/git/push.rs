//! Pushing the current branch. It never forces and never prompts.

use std::cell::RefCell;

use anyhow::{Context, Result, bail, ensure};
use git2::{Cred, CredentialType, ErrorCode, PushOptions, RemoteCallbacks, Repository};

pub fn push(repo: &Repository) -> Result<String> {
    let branch =
        super::branch(repo)?.context("HEAD is detached. Make a branch with run_shell: `git switch -c NAME`.")?;
    ensure!(super::head_commit(repo)?.is_some(), "There is no commit to push yet. Commit first.");
    let config = repo.config()?;
    let keys = [format!("branch.{branch}.pushRemote"), "remote.pushDefault".into(), format!("branch.{branch}.remote")];
    let name = keys.iter().find_map(|key| config.get_string(key).ok()).unwrap_or("origin".into());
    let Ok(mut remote) = repo.find_remote(&name) else {
        bail!("There is no remote `{name}`. Add it with run_shell: `git remote add {name} URL`.");
    };

    let refusal = RefCell::new(None);
    let mut callbacks = RemoteCallbacks::new();
    let mut tries = 0;
    callbacks.credentials(|url, user, allowed| {
        // libgit2 asks again for as long as it is given credentials that fail.
        tries += 1;
        match allowed {
            _ if tries > 3 => Err(git2::Error::from_str("the credentials were refused")),
            _ if allowed.contains(CredentialType::SSH_KEY) => Cred::ssh_key_from_agent(user.unwrap_or("git")),
            _ if allowed.contains(CredentialType::USERNAME) => Cred::username("git"),
            _ => Cred::credential_helper(&config, url, user),
        }
    });
    callbacks.push_update_reference(|_, status| {
        *refusal.borrow_mut() = status.map(str::to_owned);
        Ok(())
    });
    let mut proxy = git2::ProxyOptions::new();
    proxy.auto();
    let mut options = PushOptions::new();
    options.remote_callbacks(callbacks).proxy_options(proxy);
    match remote.push(&[format!("refs/heads/{branch}:refs/heads/{branch}")], Some(&mut options)) {
        Err(error) if error.code() == ErrorCode::NotFastForward => {
            bail!(
                "{name} has commits on {branch} that are not here, and a push is never forced. Pull first, with run_shell."
            )
        }
        Err(error) => bail!(
            "The push to {name} failed: {}. This tool uses ssh-agent or git's credential helper; `git push` through run_shell has more ways.",
            error.message()
        ),
        Ok(()) => match refusal.take() {
            Some(reason) => bail!("{name} refused the push: {reason}"),
            None => Ok(format!("Pushed {branch} to {name}.")),
        },
    }
}
