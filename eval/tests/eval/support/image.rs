//! Container images made from this machine's own programs, so that no registry is needed.

use std::path::{Path, PathBuf};
use std::process::Command;

use super::{crate_folder, output};

/// Takes programs whose libraries are needed too, the folder as `ROOT` and the image as `NAME`.
const BUILD: &str = r#"
    mkdir -p "$ROOT"/{bin,tmp,root,etc,app} && chmod 1777 "$ROOT/tmp"
    echo 'root:x:0:0::/root:/bin/bash' >"$ROOT/etc/passwd"
    cp "$(command -v busybox)" "$(command -v bash)" "$(command -v git)" "$ROOT/bin"
    for name in $(busybox --list); do [ -e "$ROOT/bin/$name" ] || ln -s busybox "$ROOT/bin/$name"; done
    for library in $(ldd "$ROOT"/bin/{busybox,bash,git} "$@" 2>/dev/null | grep -o '/[^ ]* (' | tr -d '(' | sort -u); do
        cp --parents --dereference "$library" "$ROOT"
    done
    tar -C "$ROOT" -c . | podman import --quiet --change 'WORKDIR /app' --change 'ENV PATH=/bin' - "$NAME"
"#;

pub struct Image(pub String);

pub fn podman_settings() -> (&'static str, PathBuf) {
    ("CONTAINERS_CONF", crate_folder().join("../tests/containers.conf"))
}

impl Image {
    /// Adds busybox, bash, git and the libraries of `programs` to the files in `root`.
    pub fn import(name: &str, root: &Path, programs: &[PathBuf]) -> Self {
        let mut bash = Command::new("bash");
        output(
            bash.args(["-ec", BUILD, "bash"])
                .args(programs)
                .env("ROOT", root)
                .env("NAME", name)
                .envs([podman_settings()]),
        );
        Self(name.into())
    }
}

impl Drop for Image {
    fn drop(&mut self) {
        let _ = Command::new("podman").args(["rmi", "--force", &self.0]).envs([podman_settings()]).output();
    }
}
