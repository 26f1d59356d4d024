//! `--sandbox local`: bubblewrap, with read-only toolchains, a private home and no network.

mod downloads;
mod layers;
mod toolchains;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Context, Result};
use async_trait::async_trait;
use tokio::process::Command;

use self::downloads::Downloads;
use self::layers::{HOME, Layers, STATE, can_overlay};
use self::toolchains::LINKS;
pub use self::toolchains::Toolchains;
use super::door::{DOOR, Door};
use super::folder::Folder;
use super::process::ServerProcess;
use super::{Handover, Layout, Sandbox, Saving, Spec, common_variables, file_name};
use crate::mcp::Endpoint;
use crate::{egress, registries};

const SERVER: &str = "/agent/mcp-tools-server";
const TOOL_CACHE: &str = "home/.cache";
/// Unmounting an overlay syncs the whole disk below it. For files that are about to be deleted, nobody need wait.
const OVERLAY_EXIT_TIME: Duration = Duration::from_millis(40);
const SHARED_MEMORY_BYTES: &str = "268435456";
/// `--as-pid-1` closes the moment at the start in which `--die-with-parent` does not yet hold.
const ISOLATION: &str = "--unshare-all --unshare-user --die-with-parent --new-session --as-pid-1 --cap-drop ALL \
                         --hostname sandbox --proc /proc --dev /dev";
/// The starts of the names in `/etc` that tools need. The rest stays hidden, since root could read all of it.
const ETC_NAMES: [&str; 15] = [
    "alternatives",
    "ld.so.",
    "group",
    "nsswitch.conf",
    "hosts",
    "localtime",
    "os-release",
    "protocols",
    "services",
    "mime.types",
    "java",
    "python3",
    "fonts",
    "crypto-policies",
    "ca-certificates",
];
const OTHER_PATHS: [&str; 9] = [
    "/var/lib/gems",
    "/etc/maven/m2.conf",
    "/etc/maven/logging",
    "/etc/ssl/certs",
    "/etc/ssl/cert.pem",
    "/etc/ssl/openssl.cnf",
    "/etc/pki/tls/certs",
    "/etc/pki/tls/cert.pem",
    "/etc/pki/ca-trust",
];
const NAMESPACE_HINT: &str = "This system restricts user namespaces. On Ubuntu 24.04 and later, allow them with `sudo sysctl \
     kernel.apparmor_restrict_unprivileged_userns=0` or an AppArmor profile for bwrap. Otherwise use --sandbox container, \
     or --sandbox none where this machine is itself a sandbox";

pub struct Local {
    spec: Spec,
    bwrap: PathBuf,
    layout: Layout,
    door: Option<Door>,
    /// Present only until set-up ends.
    downloads: Option<Downloads>,
    layers: Layers,
    server: ServerProcess,
    folder: Folder,
}

impl Local {
    pub fn new(spec: Spec) -> Result<Self> {
        let bwrap = which::which("bwrap").ok();
        let bwrap = bwrap.context(
            "the local sandbox needs bubblewrap. Install it (apt install bubblewrap), or choose another --sandbox",
        )?;
        let layout = Layout {
            root: shared_schema::hosted::USUAL_ROOT.into(),
            scratch: "/tmp".into(),
            state: STATE.into(),
            is_prepared: false,
        };
        Ok(Self {
            spec,
            bwrap,
            layout,
            door: None,
            downloads: None,
            layers: Layers::default(),
            server: ServerProcess::default(),
            folder: Folder::new()?,
        })
    }

    fn network_variables(&self, online: bool) -> Vec<(&'static str, String)> {
        let mut variables = registries::variables();
        match &self.door {
            _ if online => {}
            // These come last, and so replace the user's own proxy.
            Some(_) => variables.extend(egress::proxy_variables()),
            None => {
                // Package caches are keyed by the registry's address, so offline installs need to know it too.
                variables.retain(|(name, _)| registries::names_registry(name));
                variables.extend(registries::offline_variables());
            }
        }
        variables
    }

    fn command(&self, online: bool) -> Command {
        // Set on bwrap itself, since what it is told to set or clear stays readable in `/proc`.
        let mut command = Command::new(&self.bwrap);
        command.env_clear().envs(self.spec.toolchains.variables.clone()).envs([("HOME", HOME), ("LANG", "C.UTF-8")]);
        command.envs(common_variables(
            HOME,
            &format!("{HOME}/.local/bin:{HOME}/.cargo/bin:{}", self.spec.toolchains.path),
        ));
        let network = self.network_variables(online);
        command.envs(network.iter().cloned()).envs(self.spec.variables.clone());
        command.args(ISOLATION.split_whitespace());
        if can_limit_size(&self.bwrap) {
            command.args(["--size", SHARED_MEMORY_BYTES]);
        }
        command.args(["--tmpfs", "/dev/shm"]);
        self.layers.mount(&self.folder, &mut command);
        for (cache, name) in self.downloads.iter().flat_map(Downloads::folders) {
            command.arg("--bind").arg(cache).arg(format!("{HOME}/{name}"));
        }
        let mut visible = system_paths(&mut command);
        if online {
            command.arg("--share-net");
            visible.push("/etc/resolv.conf".into());
        }
        visible.extend(registries::named_files(&network));
        if let Some(door) = &self.door {
            command.arg("--ro-bind").arg(&door.folder).arg(DOOR);
        }
        for link in &self.spec.toolchains.links {
            command.arg("--symlink").arg(&link.target).arg(Path::new(LINKS).join(link.name));
        }
        for path in self.spec.toolchains.folders.iter().chain(&self.spec.settings.mount) {
            visible.push(path.clone());
        }
        visible.sort();
        visible.dedup_by(|inner, outer| inner.starts_with(outer));
        for path in visible {
            command.arg("--ro-bind-try").arg(&path).arg(&path);
        }
        for path in &self.spec.toolchains.hidden {
            command.args(["--ro-bind", "/dev/null"]).arg(path);
        }
        command.arg("--ro-bind").arg(self.folder.path.join("passwd")).arg("/etc/passwd");
        command.arg("--ro-bind").arg(&self.spec.server.path).arg(SERVER);
        command.args(["--remount-ro", "/dev", "--remount-ro", "/", "--chdir", "/workspace", "--", SERVER]);
        command
    }
}

/// Bubblewrap 0.6, which Ubuntu 22.04 has, cannot.
fn can_limit_size(bwrap: &Path) -> bool {
    static ANSWER: OnceLock<bool> = OnceLock::new();
    *ANSWER.get_or_init(|| {
        let help = std::process::Command::new(bwrap).arg("--help").env_clear().output();
        help.is_ok_and(|help| String::from_utf8_lossy(&help.stdout).contains("--size"))
    })
}

/// The sandbox's `/etc/passwd`. Java and others take the home from there, and the machine's may not list the user.
fn accounts() -> String {
    let user = rustix::process::getuid();
    let group = rustix::process::getgid().as_raw();
    let name = if user.is_root() { "root" } else { "agent" };
    format!("{name}:x:{}:{group}::{HOME}:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n", user.as_raw())
}

/// The system's folders. Those that are links, as `/bin` often is, are made again by `command`.
fn system_paths(command: &mut Command) -> Vec<PathBuf> {
    let mut paths: Vec<PathBuf> = OTHER_PATHS.map(PathBuf::from).into();
    for folder in ["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64"] {
        match std::fs::read_link(folder) {
            Ok(target) => drop(command.arg("--symlink").arg(target).arg(folder)),
            Err(_) => paths.push(folder.into()),
        }
    }
    if rustix::process::geteuid().is_root() {
        paths.push("/proc/sys".into());
    }
    let is_needed = |path: &PathBuf| ETC_NAMES.iter().any(|start| file_name(path).starts_with(start));
    paths.extend(std::fs::read_dir("/etc").into_iter().flatten().flatten().map(|entry| entry.path()).filter(is_needed));
    paths
}

#[async_trait(?Send)]
impl Sandbox for Local {
    async fn create(&mut self) -> Result<Layout> {
        for name in ["work/repo", "home", "tmp", "state"] {
            self.folder.make(name)?;
        }
        std::fs::write(self.folder.path.join("passwd"), accounts())?;
        if let Some(sources) = registries::cargo_sources() {
            // Cargo looks for settings in every folder above the project.
            std::fs::write(self.folder.make("work/.cargo")?.join("config.toml"), sources)?;
        }
        // Set-up may write a login there, which a later run would take for a download.
        if !self.spec.holds_secret() {
            self.downloads = Downloads::claim(&self.spec.checkout)?;
        }
        let lent: Vec<&str> = self.spec.variables.iter().map(|(name, _)| name.as_str()).collect();
        for file in registries::home_files(&lent) {
            // During set-up the shared cache covers some folders of the home.
            let cache = self.downloads.as_ref().and_then(|downloads| downloads.holder_of(file.path));
            let path = cache.unwrap_or(self.folder.path.join("home")).join(file.path);
            // An earlier set-up may have left old settings there, or a link.
            let _ = std::fs::remove_file(&path);
            if !file.text.is_empty() {
                std::fs::create_dir_all(path.parent().unwrap_or(&path))?;
                std::fs::File::create_new(&path)?.write_all(file.text.as_bytes())?;
            }
        }
        Ok(self.layout.clone())
    }

    async fn upload(&mut self, file: &Path) -> Result<()> {
        // The folder is a mount point, which no command can replace, and a rename follows no link.
        std::fs::rename(file, self.layers.uploads(&self.folder).join(file_name(file))).context("cannot move a file in")
    }

    async fn serve(&mut self, online: bool) -> Result<Endpoint> {
        if !online && self.door.is_none() {
            self.door = Door::open(&self.spec, &self.folder)?;
        }
        let mut arguments = self.layers.server_arguments();
        arguments.extend(self.door.iter().flat_map(|door| door.arguments.clone()));
        self.server.start(self.command(online), &self.spec, &self.layout, &self.folder, &arguments).await
    }

    fn take_refusals(&self) -> Vec<String> {
        self.door.iter().flat_map(|door| door.proxy.take_refusals()).collect()
    }

    async fn complaint(&mut self) -> String {
        let said = self.server.stop().await;
        let is_restricted =
            ["namespace", "uid map", "RTM_NEWADDR", "Operation not permitted"].iter().any(|sign| said.contains(sign));
        if is_restricted { format!("{said}\n{NAMESPACE_HINT}") } else { said }
    }

    async fn end_setup(&mut self) -> Result<()> {
        self.server.stop().await;
        match self.downloads.take() {
            Some(downloads) => downloads.copy_to(&self.folder.path.join("home")).await,
            None => Ok(()),
        }
    }

    async fn fingerprint(&self) -> Option<String> {
        let lent: Vec<&str> = self.spec.variables.iter().map(|(name, _)| name.as_str()).collect();
        let home_files: Vec<String> = registries::home_files(&lent).into_iter().map(|file| file.text).collect();
        let mirrors = (registries::variables(), registries::cargo_sources(), home_files);
        Some(format!("{} {mirrors:?} {}", self.spec.toolchains.fingerprint(), accounts()))
    }

    fn saving(&self) -> Option<Saving> {
        Some(if !self.spec.settings.cold && can_overlay(&self.bwrap) { Saving::Layer } else { Saving::Copy })
    }

    async fn save_into(&mut self, folder: &Path) -> Result<u64> {
        match self.saving() {
            Some(Saving::Layer) => self.layers.push(&self.folder, folder)?,
            _ => layers::copy(&self.folder.path, folder).await?,
        }
        Ok(0)
    }

    async fn create_from(&mut self, saved: &[PathBuf]) -> Result<Layout> {
        match self.saving() {
            Some(Saving::Layer) => {
                self.layers = Layers::under(&self.folder, saved.to_vec())?;
                if let Some(Handover::TakeFrom(place)) = &self.spec.tool_cache {
                    layers::move_folder(place, &self.folder.path.join(TOOL_CACHE));
                }
            }
            _ => layers::copy(saved.last().context("there is no snapshot")?, &self.folder.path).await?,
        }
        std::fs::write(self.folder.path.join("passwd"), accounts())?;
        Ok(self.layout.clone())
    }

    async fn remove(&mut self) -> Result<()> {
        if !self.layers.is_empty() {
            self.server.stop_within(OVERLAY_EXIT_TIME).await;
            if let Some(Handover::LeaveAt(place)) = &self.spec.tool_cache {
                layers::move_folder(&self.folder.path.join(TOOL_CACHE), place);
            }
        }
        self.server.stop().await;
        Ok(())
    }
}
