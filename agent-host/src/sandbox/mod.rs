//! The places where the tool server can run. Each only takes files in and starts the server; the rest is MCP.

mod bare;
mod binary;
pub mod cloud;
pub mod container;
mod door;
pub mod folder;
mod image;
mod local;
mod process;

use std::path::{Path, PathBuf};

use anyhow::Result;
use async_trait::async_trait;
use shared_schema::{SandboxKind, Settings};

pub use binary::ServerBinary;
pub use image::delete_image;
pub use local::Toolchains;
pub use shared_schema::hosted::VENV_VARIABLE;

use crate::egress::AllowList;
use crate::mcp::Endpoint;
use crate::secrets::lent;

/// Names the folder for package managers that set-up has to install.
pub const TOOLS_VARIABLE: &str = "AGENT_HOST_TOOLS";

#[derive(Clone)]
pub struct Spec {
    pub run_id: String,
    /// The user's checkout.
    pub checkout: PathBuf,
    pub settings: Settings,
    pub server: ServerBinary,
    pub variables: Vec<(String, String)>,
    /// The hosts that stay in reach once the network is off.
    pub(crate) allowed: Option<AllowList>,
    /// The user's own, for the `local` sandbox.
    pub toolchains: Toolchains,
    /// Whether results are in the form for the host's own model.
    pub is_lean: bool,
    /// The server's cap, where it is not the default.
    pub max_result_tokens: Option<u32>,
    pub(crate) tool_cache: Option<Handover>,
}

/// Passes what tools have written in `~/.cache` from one copy of a snapshot to the next. Only overlays can.
#[derive(Clone)]
pub enum Handover {
    LeaveAt(PathBuf),
    TakeFrom(PathBuf),
}

/// Paths as the server sees them.
#[derive(Debug, Clone, serde::Serialize, serde::Deserialize)]
pub struct Layout {
    pub root: String,
    pub scratch: String,
    /// Holds the private repository, and takes the uploads.
    pub state: String,
    /// Whether `root` came with the image, dependencies and all.
    pub is_prepared: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Saving {
    /// All files are copied, both ways.
    Copy,
    /// Nothing is copied. What is saved is only the difference to the layers below.
    Layer,
    /// An engine or a vendor keeps the files, and the folder only names them.
    Image,
}

#[async_trait(?Send)]
pub trait Sandbox {
    /// Makes the sandbox. `remove` is called even if this fails or is dropped halfway.
    async fn create(&mut self) -> Result<Layout>;

    /// Moves `file` into the state folder.
    async fn upload(&mut self, file: &Path) -> Result<()>;

    /// Starts the server, ending the previous one and every process under it. Once offline, always offline.
    async fn serve(&mut self, online: bool) -> Result<Endpoint>;

    /// What the server or its launcher said before it died, with the remedy if one is known.
    async fn complaint(&mut self) -> String;

    /// The hosts that commands were refused since the last call, where the back end can tell.
    fn take_refusals(&self) -> Vec<String> {
        Vec::new()
    }

    /// Called between set-up and the model's first command, with the server stopped or about to be replaced.
    async fn end_setup(&mut self) -> Result<()> {
        Ok(())
    }

    /// Stands for all that the sandbox brings to set-up, such as its toolchain or image. `None` where it cannot be saved.
    async fn fingerprint(&self) -> Option<String> {
        None
    }

    /// How `save_into` works here. `None` where it does not.
    fn saving(&self) -> Option<Saving> {
        None
    }

    /// Saves all the sandbox's files, with the server stopped. `folder` has to stay for as long as the sandbox does.
    /// Returns the bytes that they take outside `folder`.
    async fn save_into(&mut self, _folder: &Path) -> Result<u64> {
        anyhow::bail!("this kind of sandbox cannot be saved")
    }

    /// In place of `create`: makes the sandbox from what `save_into` wrote in `layers`, lowest first, at the same paths.
    async fn create_from(&mut self, _layers: &[PathBuf]) -> Result<Layout> {
        anyhow::bail!("this kind of sandbox cannot be copied")
    }

    async fn remove(&mut self) -> Result<()>;
}

/// Checks that the back end can be used, and makes nothing yet.
pub fn choose(spec: &Spec) -> Result<Box<dyn Sandbox>> {
    let spec = spec.clone();
    Ok(match spec.settings.sandbox {
        SandboxKind::Local => Box::new(local::Local::new(spec)?),
        SandboxKind::Container => Box::new(container::Container::new(spec)?),
        SandboxKind::E2b | SandboxKind::Daytona => Box::new(cloud::Cloud::new(spec)?),
        SandboxKind::None => Box::new(bare::Bare::new(spec)?),
    })
}

impl Spec {
    /// Whether the model's commands reach the network. If so, they can also reach the run's other sandboxes.
    pub fn has_network(&self) -> bool {
        self.settings.network || self.settings.sandbox == SandboxKind::None
    }

    /// Whether the user lends a credential, which set-up may put anywhere and in any form.
    pub fn holds_secret(&self) -> bool {
        !lent::all().is_empty() || self.variables.iter().any(|(name, value)| lent::is_credential(name, value))
    }

    /// Whether the model's commands can fetch packages.
    pub fn reaches_registries(&self) -> bool {
        self.has_network() || self.allowed.as_ref().is_some_and(AllowList::has_registry)
    }

    /// The server's arguments. `listen` is `None` for stdio.
    fn server_arguments(&self, layout: &Layout, listen: Option<&str>) -> Vec<String> {
        let mut arguments = listen.map_or(vec!["stdio"], |address| vec!["http", "--listen", address]);
        arguments.extend(["--root", &layout.root, "--scratch", &layout.scratch]);
        arguments.extend(["--hosted", &layout.state]);
        if self.is_lean {
            arguments.push("--lean");
        }
        if self.settings.keep_jobs {
            arguments.push("--keep-jobs");
        }
        for (name, _) in &self.variables {
            arguments.extend(["--keep-env", name]);
        }
        let cap = self.max_result_tokens.map(|tokens| format!("--max-result-tokens={tokens}"));
        arguments.into_iter().map(String::from).chain(cap).collect()
    }
}

/// Marks containers and cloud sandboxes as those of one checkout on one machine, for `agent-host clean`.
pub fn owner_label(checkout: &Path) -> String {
    let machine = rustix::system::uname();
    crate::text::digest([machine.nodename().to_bytes(), checkout.as_os_str().as_encoded_bytes()].concat(), 16)
}

/// A container or cloud sandbox that exists now.
pub struct Leftover {
    pub id: String,
    pub run_id: String,
}

/// Whoever keeps sandboxes that can outlive their host.
#[async_trait]
pub trait Vendor: Send + Sync {
    async fn leftovers(&self, owner: &str) -> Result<Vec<Leftover>>;
    async fn delete(&self, id: &str) -> Result<()>;

    async fn delete_image(&self, name: &str) -> Result<()>;
}

/// Fails where the engine is not installed, or the cloud's key is not set.
pub fn vendor(kind: SandboxKind) -> Result<Box<dyn Vendor>> {
    if kind == SandboxKind::Container { Ok(Box::new(container::Engine::find()?)) } else { cloud::vendor(kind) }
}

/// Where the local sandbox keeps the downloads of a checkout's set-up.
pub fn downloads_folder(checkout: &Path) -> Result<PathBuf> {
    Ok(crate::files::cache_folder()?.join("downloads").join(owner_label(checkout)))
}

/// The variables of every sandbox. What set-up installs under `home` comes before `path`.
fn common_variables(home: &str, path: &str) -> [(&'static str, String); 4] {
    [
        (VENV_VARIABLE, format!("{home}/.venv")),
        (TOOLS_VARIABLE, format!("{home}/.tools")),
        ("PATH", format!("{home}/.venv/bin:{home}/.tools/bin:{path}")),
        // Python takes a cached module for current when size and second agree, which a quick edit defeats.
        ("PYTHONDONTWRITEBYTECODE", "1".into()),
    ]
}

/// Sets those variables in an image, where only the shell knows the home and the path.
fn image_prelude() -> String {
    format!(
        "export {}",
        common_variables("$HOME", "$PATH").map(|(name, value)| format!("{name}=\"{value}\"")).join(" ")
    )
}

fn file_name(file: &Path) -> String {
    file.file_name().unwrap_or_default().to_string_lossy().into_owned()
}
