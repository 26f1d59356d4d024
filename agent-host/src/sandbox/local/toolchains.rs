//! Finds the compilers and interpreters that the user keeps outside `/usr`, to show them read-only.

use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::secrets::variable;

const PROGRAMS: [&str; 34] = [
    "cargo", "python3", "python", "node", "npm", "pnpm", "yarn", "bun", "deno", "uv", "poetry", "go", "java", "javac",
    "mvn", "gradle", "ruby", "bundle", "php", "composer", "dotnet", "swift", "zig", "elixir", "erl", "ghc", "cabal",
    "cmake", "ninja", "make", "just", "cc", "clang", "git",
];
/// Version managers whose shims need the user's home, and so cannot run in the sandbox.
const MANAGERS: [&str; 2] = ["mise", "asdf"];
const MANAGER_TIME: Duration = Duration::from_secs(10);
const MAX_LINK_HOPS: usize = 16;
/// The folder in the sandbox that holds the [`Link`]s.
pub const LINKS: &str = "/agent/bin";
const SYSTEM_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// Stores in which a program's libraries lie beside its own folder.
const STORES: [&str; 2] = ["/nix/store", "/home/linuxbrew/.linuxbrew"];
/// A folder with none of these is no toolchain's, but one where the user keeps a program among other things.
const INSTALLATION_SIGNS: [&str; 9] =
    ["lib", "lib64", "libexec", "share", "sdk", "versions", "package.json", "bin/bunx", ".tools"];
const VERSION_VARIABLES: [&str; 5] = ["RUSTUP_TOOLCHAIN", "PYENV_VERSION", "RBENV_VERSION", "JAVA_HOME", "TZ"];

#[derive(Clone, Default)]
pub struct Toolchains {
    pub(super) folders: Vec<PathBuf>,
    /// Files in those folders that may hold a login.
    pub(super) hidden: Vec<PathBuf>,
    pub(super) links: Vec<Link>,
    pub(super) path: String,
    pub(super) variables: Vec<(&'static str, String)>,
    /// The virtualenv or conda environment that is active in the user's shell.
    pub python_environment: Option<PathBuf>,
}

/// Puts a program first on `PATH`, where another toolchain's folder has one of the same name.
#[derive(Clone)]
pub struct Link {
    pub name: &'static str,
    pub target: PathBuf,
}

/// A program that the user's shell would run.
struct Program {
    name: &'static str,
    /// The place on the user's `PATH` at which it was found.
    rank: usize,
    /// A path to it that ends in its name.
    path: PathBuf,
}

impl Toolchains {
    /// `folder` is where the work is, which decides the versions that a manager chooses.
    pub async fn find(checkout: &Path, folder: &Path) -> Self {
        let home = dirs::home_dir().unwrap_or_default();
        let active: Vec<PathBuf> = ["VIRTUAL_ENV", "CONDA_PREFIX"]
            .into_iter()
            .filter_map(|name| variable(name).map(PathBuf::from))
            .filter(|prefix| prefix.join("bin").is_dir() && !is_personal(prefix, &home, checkout))
            .collect();
        let mut search: Vec<PathBuf> = std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).collect();
        // The checkout's own programs are the project's files, and the sandbox has its own copy of those.
        search.retain(|folder| folder.is_absolute() && (!folder.starts_with(checkout) || is_in(&active, folder)));
        let programs = futures::future::join_all(PROGRAMS.map(|name| Program::find(name, &search, folder))).await;
        let mut programs: Vec<Program> = programs.into_iter().flatten().collect();
        programs.sort_by_key(|program| program.rank);

        let mut found = Self { folders: active.clone(), ..Self::default() };
        let mut on_path: Vec<PathBuf> = Vec::new();
        for program in &mut programs {
            let hops = link_hops(&program.path);
            let Some(real) = hops.last().filter(|real| !real.starts_with(checkout) || is_in(&active, real)) else {
                continue;
            };
            // Where a link leads to a folder that has the same name for it, the link's own folder is not needed.
            let beside_real = real.with_file_name(program.name);
            if !is_in(&active, &program.path) && beside_real.canonicalize().is_ok_and(|target| target == *real) {
                program.path = beside_real;
            }
            for hop in link_hops(&program.path).into_iter().filter(|hop| !is_system(hop) && !is_in(&active, hop)) {
                // A link may lie in any folder of the user's, so it brings nothing with it.
                found.folders.push(if hop.is_symlink() { hop } else { installation(&hop, &home, checkout) });
            }
            let own_folder = program.path.parent().filter(|folder| !is_on_system_path(folder)).map(Path::to_owned);
            on_path.extend(own_folder.filter(|folder| !on_path.contains(folder)));
        }
        on_path.extend(SYSTEM_PATH.split(':').map(PathBuf::from));
        for Program { name, path, .. } in programs {
            let first =
                on_path.iter().map(|folder| folder.join(name)).find(|other| other.is_file() && found.shows(other));
            if found.shows(&path) && first.is_some_and(|first| first.canonicalize().ok() != path.canonicalize().ok()) {
                found.links.push(Link { name, target: path });
            }
        }
        let folders: Vec<_> = on_path.iter().map(|folder| folder.to_string_lossy()).collect();
        found.path = format!("{LINKS}:{}", folders.join(":"));
        found.variables.extend(VERSION_VARIABLES.into_iter().filter_map(|name| Some((name, variable(name)?))));
        let java_home = variable("JAVA_HOME").map(PathBuf::from);
        found
            .folders
            .extend(java_home.filter(|java| java.join("bin/java").exists() && !is_personal(java, &home, checkout)));
        let rustup = variable("RUSTUP_HOME").map_or(home.join(".rustup"), PathBuf::from);
        if rustup.is_dir() {
            found
                .variables
                .extend([("RUSTUP_HOME", rustup.display().to_string()), ("RUSTUP_AUTO_INSTALL", "0".into())]);
            found.folders.push(rustup);
        }
        let logins = active.iter().flat_map(|prefix| ["pip.conf", ".condarc"].map(|name| prefix.join(name)));
        found.hidden = logins.filter(|file| file.is_file() && !file.is_symlink()).collect();
        found.python_environment = active.into_iter().find(|prefix| prefix.join("bin/python").exists());
        found
    }

    /// Changes when another version is chosen, or one is installed in place: that touches a folder of programs or packages.
    pub(super) fn fingerprint(&self) -> String {
        let inner =
            |folder: PathBuf| std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
        let mut places: Vec<PathBuf> =
            std::env::split_paths(&self.path).chain(self.links.iter().map(|link| link.target.clone())).collect();
        for folder in &self.folders {
            places.push(folder.clone());
            places.extend(
                ["toolchains", "versions"]
                    .into_iter()
                    .flat_map(|name| inner(folder.join(name)))
                    .map(|version| version.join("bin")),
            );
            places.extend(["version", "settings.toml"].map(|choice| folder.join(choice)));
        }
        places.extend(
            self.python_environment
                .iter()
                .flat_map(|prefix| inner(prefix.join("lib")))
                .map(|lib| lib.join("site-packages")),
        );
        // pyenv touches its shims whenever a shell starts.
        places.retain(|place| !place.ends_with("shims"));
        places.sort();
        let stamps: Vec<_> =
            places.iter().map(|place| (place, place.metadata().and_then(|file| file.modified()).ok())).collect();
        format!("{stamps:?} {:?}", self.variables)
    }

    fn shows(&self, path: &Path) -> bool {
        is_system(path) || is_in(&self.folders, path)
    }
}

impl Program {
    async fn find(name: &'static str, search: &[PathBuf], folder: &Path) -> Option<Self> {
        for (rank, place) in search.iter().enumerate() {
            let Ok(found) = which::which(place.join(name)) else { continue };
            // A manager that has no version chosen passes on to the next folder, as its shim would.
            let path = match manager_of(&found) {
                Some(manager) => ask(&manager, name, folder).await,
                None => Some(found),
            };
            if let Some(path) = path {
                return Some(Self { name, rank, path });
            }
        }
        None
    }
}

/// The version manager that `program` is a shim of.
fn manager_of(program: &Path) -> Option<PathBuf> {
    let shims = program.parent().filter(|folder| folder.ends_with("shims"))?;
    let target = program.canonicalize().ok()?;
    if MANAGERS.iter().any(|name| target.ends_with(name)) {
        return Some(target);
    }
    let script = crate::text::read_file(program).ok()?;
    let name = MANAGERS
        .into_iter()
        .find(|name| script.contains(&format!("{name} ")) || script.contains(&format!("{name}\"")))?;
    which::which(name).or_else(|_| which::which(shims.with_file_name("bin").join(name))).ok()
}

/// Asks which program stands behind a shim.
async fn ask(manager: &Path, name: &str, folder: &Path) -> Option<PathBuf> {
    let mut command = tokio::process::Command::new(manager);
    crate::secrets::withhold(&mut command).args(["which", name]).current_dir(folder).kill_on_drop(true);
    let output =
        tokio::time::timeout(MANAGER_TIME, command.stdin(std::process::Stdio::null()).output()).await.ok()?.ok()?;
    let path = PathBuf::from(String::from_utf8_lossy(&output.stdout).trim());
    (output.status.success() && path.is_absolute() && path.is_file()).then_some(path)
}

/// `path`, and each file that it leads through. The last is the real one.
fn link_hops(path: &Path) -> Vec<PathBuf> {
    let next = |hop: &PathBuf| {
        let target = hop.parent()?.join(hop.read_link().ok()?);
        if target.components().any(|part| part == std::path::Component::ParentDir) {
            return Some(target.parent()?.canonicalize().ok()?.join(target.file_name()?));
        }
        Some(target)
    };
    let mut hops: Vec<PathBuf> = std::iter::successors(Some(path.to_owned()), next).take(MAX_LINK_HOPS).collect();
    hops.extend(path.canonicalize().ok().filter(|real| hops.last() != Some(real)));
    hops
}

fn is_in(folders: &[PathBuf], path: &Path) -> bool {
    folders.iter().any(|folder| path.starts_with(folder))
}

fn is_on_system_path(folder: &Path) -> bool {
    SYSTEM_PATH.split(':').any(|system| folder == Path::new(system))
}

/// Whether the sandbox sees `path` in any case.
fn is_system(path: &Path) -> bool {
    ["/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc/alternatives"].iter().any(|folder| path.starts_with(folder))
}

/// Whether `folder` also holds the user's own files or logins.
fn is_personal(folder: &Path, home: &Path, checkout: &Path) -> bool {
    home.starts_with(folder)
        || checkout.starts_with(folder)
        || folder == home.join(".local")
        || folder == Path::new("/tmp")
}

/// The least that `program` needs to run. Never a folder that also holds the user's own files or logins.
fn installation(program: &Path, home: &Path, checkout: &Path) -> PathBuf {
    if let Some(store) = STORES.iter().find(|store| program.starts_with(store)) {
        return store.into();
    }
    let folder = program.parent().unwrap_or(program);
    let prefix = folder.parent().filter(|_| folder.ends_with("bin") || folder.ends_with("shims")).unwrap_or(folder);
    let is_installation = INSTALLATION_SIGNS.iter().any(|sign| prefix.join(sign).exists());
    // Cargo keeps registry tokens beside its `bin`, which holds the rest of rustup's programs.
    let needed = if folder.join("rustup").exists() { Some(folder) } else { is_installation.then_some(prefix) };
    needed.filter(|path| !is_personal(path, home, checkout)).unwrap_or(program).to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_toolchain_never_brings_the_users_own_files_with_it() {
        let top = tempfile::tempdir().unwrap();
        let top = top.path();
        for folder in ["u/.nvm/v22/lib", "u/.pyenv/versions", "u/.bun/bin/bunx", "u/.local/lib", "u/lib", "code/lib"] {
            std::fs::create_dir_all(top.join(folder)).unwrap();
        }
        let shown = |program: &str| installation(&top.join(program), &top.join("u"), &top.join("code/app"));
        assert_eq!(shown("u/.nvm/v22/bin/node"), top.join("u/.nvm/v22"));
        assert_eq!(shown("u/.pyenv/shims/python3"), top.join("u/.pyenv"));
        assert_eq!(shown("u/.bun/bin/bun"), top.join("u/.bun"));
        for alone in
            ["u/bin/uv", "u/.local/bin/uv", "code/bin/go", "u/.cargo/bin/just", "u/dotfiles/bin/git", "u/Downloads/uv"]
        {
            assert_eq!(shown(alone), top.join(alone));
        }
    }
}
